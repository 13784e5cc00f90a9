"""A user's own method: `method.source=FILE.py:NAME`, called as NAME(options, problem, **further settings)."""

import inspect
from typing import Any

from pydantic import ConfigDict

from bnnrun.errors import UsageError, suggest
from bnnrun.methods.base import GradientOptions, Method, Problem
from bnnrun.own_code import OwnCode, blaming


class Options(OwnCode, GradientOptions):
    model_config = ConfigDict(extra="allow")
    section = "method"

    def build(self, problem: Problem) -> Method[Any]:
        settings = self.model_extra or {}
        with blaming([self], "The method is built as NAME(options, problem), with each +method.KEY as a keyword."):
            taken = list(inspect.signature(factory := self.factory()).parameters.values())[2:]
            known = [own.name for own in taken]
            if (unknown := settings.keys() - known) and all(own.kind != own.VAR_KEYWORD for own in taken):
                name = min(unknown)
                raise UsageError(f"unknown key method.{name}. {suggest(name, [*known, *type(self).model_fields])}")
            if not isinstance(method := factory(self, problem, **settings), Method):
                raise UsageError(f"{self.own_name} should be a subclass of bnnrun.GradientMethod or bnnrun.Method.")
        return method
