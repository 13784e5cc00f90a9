"""Two pretend CUDA devices, built on private parts of torch. Entering them cannot be undone: use a process of its own.

Their tensors keep real numbers on the CPU. They refuse to mix devices, have random streams of their own, and note each
operation for which the host would wait. Kernels, NCCL, autocast and compilation are not imitated.
"""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
COPIES = (aten._to_copy, aten.copy_)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
READ_BACK = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.bincount, aten._unique2)
MEMORY = 2**36
state = SimpleNamespace(current=0, generators=[torch.Generator(), torch.Generator()], waits=[], used=set())


class OnGPU(torch.Tensor):
    """Python sees CUDA. C++ sees a backend of its own, or autograd would ask the real CUDA for streams."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True
    device = property(lambda self: self.place)

    def __new__(cls, host, place):
        layout = host.shape, host.stride(), host.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device="pretend:0")
        tensor.host, tensor.place = host, place
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, args, dict(kwargs or {}))

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __repr__(self):
        return f"OnGPU({self.host!r})"


class CatchingFactories(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return dispatch(op, args, dict(kwargs or {}))


def index_of(device):
    index = device if isinstance(device, int) else torch.device(device).index
    return state.current if index is None else index


def dispatch(op, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    ours = [tensor for tensor in tensors if isinstance(tensor, OnGPU)]
    asked = kwargs.get("device")
    if not ours and (asked is None or asked.type == "cpu"):
        return op(*args, **kwargs)
    target = (ours[0].device if ours else torch.device("cuda")) if asked is None or asked.type == "pretend" else asked
    target = args[0].device if op.overloadpacket is aten.copy_ else target
    if target.type == "cuda":
        target = torch.device("cuda", index_of(target))
        if asked is None or asked.type == "cuda":  # C++ makes its own tensors without an index
            state.used.add(target.index)
    check(op, args, kwargs, tensors, target)

    args, kwargs = tree_map_only(OnGPU, lambda tensor: tensor.host, (args, kwargs))
    kwargs = {key: value for key, value in kwargs.items() if key not in ("device", "non_blocking", "pin_memory")}
    is_random = torch.Tag.nondeterministic_seeded in op.tags and target.type == "cuda"
    with stream_of(target) if is_random else ExitStack():
        result = op(*args, **kwargs)
    if target.type != "cuda":
        return result
    changed = {id(tensor.host): tensor for tensor in ours} if op._schema.is_mutable else {}
    return tree_map_only(
        torch.Tensor, lambda own: changed[id(own)] if id(own) in changed else OnGPU(own, target), result
    )


def check(op, args, kwargs, tensors, target):
    kind = op.overloadpacket
    if kind in COPIES:
        blocks = not (kwargs.get("non_blocking") or args[2:] == (True,))
        waits = blocks and tensors[-1].device.type != target.type
    elif kind in INDEXING and isinstance(args[0], OnGPU):
        waits = any(own is not None and (own.dtype == torch.bool or not isinstance(own, OnGPU)) for own in args[1])
    else:
        # A single number on the host may take part anywhere, but may not be written to.
        written = tensors[:1] if op._schema.is_mutable else []
        if len({own.device for own in (*written, *(own for own in tensors if own.dim() or own.is_cuda))}) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device: {op}")
        waits = kind in READ_BACK or (op is aten.repeat_interleave.Tensor and kwargs.get("output_size") is None)
    if waits:
        state.waits.append(str(op))
    if kwargs.get("generator") is not None and target.type == "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator: {op}")


@contextmanager
def stream_of(device):
    generator, hosts = state.generators[device.index], torch.get_rng_state()
    torch.set_rng_state(generator.get_state())
    torch.rand(1)  # so that one seed gives other numbers than on the CPU
    try:
        yield
    finally:
        generator.set_state(torch.get_rng_state())
        torch.set_rng_state(hosts)


@contextmanager
def pretend_gpu():
    import torch._dynamo  # which must not see the stand-ins

    torch._C._ensureCUDADeviceGuardSet()
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("pretend")
    torch.__future__.set_swap_module_params_on_conversion(True)  # a Parameter stays the same object, as with CUDA
    torch._C._set_only_lift_cpu_tensors(True)
    generators = state.generators
    for generator in generators:
        generator.seed()
    stand_ins = {
        **dict.fromkeys(["is_available", "is_bf16_supported", "init", "_lazy_init"], lambda *_, **__: True),
        "is_current_stream_capturing": lambda: False,
        "device_count": lambda: len(generators),
        "current_device": lambda: state.current,
        "set_device": lambda device: setattr(state, "current", index_of(device)),
        "default_generators": generators,
        "manual_seed": lambda seed: generators[state.current].manual_seed(seed),
        "get_rng_state": lambda device="cuda": generators[index_of(device)].get_state(),
        "set_rng_state": lambda saved, device="cuda": generators[index_of(device)].set_state(saved),
        "mem_get_info": lambda device=None: (MEMORY, MEMORY),
        "get_device_name": lambda device=None: "pretend",
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=MEMORY, major=7),
    }
    with (
        patch.multiple(torch.cuda, **stand_ins),
        torch.autograd.set_multithreading_enabled(False),
        CatchingFactories(),
    ):
        torch._C._set_cudnn_enabled(False)
        yield state
