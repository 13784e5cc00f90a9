"""Files that a run keeps a copy of: a backbone, or a user's own code, which is named as FILE.py:NAME."""

import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import field_validator

from bnnrun.errors import RunFailed, UsageError, cause_of, suggest
from bnnrun.options import Section


class Keeping(Section):
    is_users_code: ClassVar[bool] = False
    _kept: bytes | None = None

    def kept(self) -> bytes | None:
        """What this section is built from. It is not executed."""
        return None

    def with_kept(self, contents: bytes) -> Self:
        copy = self.model_copy()
        copy._kept = contents
        return copy


class OwnCode(Keeping):
    source: str
    is_users_code = True
    section: ClassVar[str]

    @field_validator("source")
    @classmethod
    def _file_and_name(cls, source: str) -> str:
        file, _, name = source.rpartition(":")
        if not file or not name.isidentifier():
            raise UsageError(f"{cls.section}.source={source}: write it as FILE.py:NAME.")
        return f"{Path(file).expanduser().absolute()}:{name}"

    @property
    def file(self) -> Path:
        return Path(self.source.rpartition(":")[0])

    @property
    def own_name(self) -> str:
        return self.source.rpartition(":")[2]

    def kept(self) -> bytes:
        try:
            return self.file.read_bytes() if self._kept is None else self._kept
        except OSError as error:
            raise UsageError(f"{self.section}.source: cannot read {self.file} ({error.strerror}).") from None

    def factory(self) -> Any:
        """Executes the file."""
        name = f"bnnrun_custom_{self.section}"
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(self.file)
        exec(compile(self.kept(), self.file, "exec"), vars(module))
        if not callable(factory := getattr(module, self.own_name, None)):
            own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == name]
            raise UsageError(
                f"{self.file.name} has no class or function {self.own_name}. {suggest(self.own_name, own)}"
            )
        return factory


@contextmanager
def blaming(sections: Iterable[Keeping], advice: str) -> Iterator[None]:
    """Users' files can import their neighbours, as a script can, and an error within names its line."""
    files = [section.file for section in sections if isinstance(section, OwnCode)]
    sys.path[:0] = [str(file.parent) for file in files]
    try:
        yield
    except Exception as error:
        if isinstance(error, UsageError | RunFailed | BrokenPipeError) or not files:
            raise
        frames = [own for own in traceback.extract_tb(error.__traceback__) if Path(own.filename) in files]
        place = f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else files[0].name
        if "indices" in str(error) or isinstance(error, IndexError):
            advice = "If the inputs are ids, give them with dataset=arrays and dataset.standardize=false."
        raise UsageError(f"{place}: {cause_of(error)}\n{advice}") from None
    finally:
        for file in files:
            sys.path.remove(str(file.parent))
