"""Every change that this package makes to numba's compiler and cache.

They rest on numba's private classes, so each new release of numba needs a test run. None changes
a result. benchmarks/patches.py takes each out of `IN_USE` in turn, to show what it is worth.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core.compiler import CompilerBase, CompileResult, DefaultPassBuilder
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher
from numba.core.serialize import dumps
from numba.core.typed_passes import NativeLowering

from stream_cluster.compiled.cache import KernelFiles

IN_USE = {
    # Counting references to arrays would cost more than most kernels do. So they cannot allocate.
    "no reference counts",
    # Indices are never negative, so they are not checked for counting from the end.
    "unsigned indices",
    # A helper becomes machine code only as part of an entry, and not also on its own.
    "no code for helpers",
    # A helper is compiled once, and not again for each integer width and each constant.
    "one integer type",
    # Cached code is loaded without its bitcode, and without importing all that numba can compile.
    "quick loading",
}

# A child that was forked while another thread compiled would wait for this lock for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


class Dispatcher(CPUDispatcher):  # type: ignore[misc]
    def __init__(
        self, function: Callable[..., Any], files: KernelFiles | None, **options: object
    ) -> None:
        options |= {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        options["_nrt"] = "no reference counts" not in IN_USE
        super().__init__(function, targetoptions=options, pipeline_class=_Compiler)
        if files:
            self._cache = _Cache(files)

    def get_call_template(self, args: tuple[Any, ...], kws: dict[str, Any]) -> Any:
        if "one integer type" in IN_USE:
            args = tuple(
                types.int64 if isinstance(a, types.Integer) else types.unliteral(a) for a in args
            )
        return super().get_call_template(args, kws)


class _Cache:
    """In place of numba's, which misses edits to other files and cannot get over a damaged one."""

    def __init__(self, files: KernelFiles) -> None:
        self._files = files
        self.cache_path = str(files.folder)

    def load_overload(self, signature: Any, context: Any) -> Any:
        parts = self._files.load((signature, context.codegen().magic_tuple()))
        if "quick loading" in IN_USE:
            return parts and _rebuild_without_bitcode(context, *parts)
        context.refresh()
        return parts and CompileResult._rebuild(context, *parts)

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # Those are addresses in this process.
            self._files.save((signature, result.codegen.magic_tuple()), dumps(result._reduce()))


def _rebuild_without_bitcode(context: Any, library: Any, function: Any, *rest: Any) -> Any:
    """Only a kernel that is compiled later, and calls this one, needs its bitcode parsed."""
    name, kind, (machine_code, bitcode) = library
    symbols = context.codegen()._engine._defined_symbols
    symbols.update((function.mangled_name, function.llvm_cpython_wrapper_name))
    library = name, kind, (machine_code, llvm.parse_assembly("").as_bitcode())
    result = CompileResult._rebuild(context, library, function, *rest)
    result.library._get_module_for_linking = functools.cache(lambda: llvm.parse_bitcode(bitcode))
    return result


class _Compiler(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_Lowering if step is NativeLowering else step, name) for step, name in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]


class _Lower(Lower):  # type: ignore[misc]
    def pre_lower(self) -> None:
        super().pre_lower()
        if "no code for helpers" in IN_USE and self.flags.no_cpython_wrapper:
            self.library._optimize_final_module = functools.partial(_keep_for_callers, self.library)

    def lower_getitem(self, result: Any, expr: Any, array: Any, index: Any, signature: Any) -> Any:
        return super().lower_getitem(result, expr, array, index, _with_unsigned_index(signature))

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        return super().lower_setitem(array, index, value, _with_unsigned_index(signature))


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):  # type: ignore[misc]
    _name = "stream_cluster_lowering"
    lowering_class = _Lower


def _with_unsigned_index(signature: Any) -> Any:
    container, index, *value = signature.args
    if "unsigned indices" not in IN_USE or not isinstance(container, types.Array):
        return signature
    if isinstance(index, types.BaseTuple):
        index = types.BaseTuple.from_types([_unsigned(part) for part in index])
    return signature.replace(args=(container, _unsigned(index), *value))


def _unsigned(index: Any) -> Any:
    return types.uint64 if isinstance(index, types.Integer) else index


def _keep_for_callers(library: Any) -> None:
    library._finalized = True  # or asking for the copy would start over
    library._get_module_for_linking()
    for function in library._final_module.functions:
        if not function.is_declaration:
            function.linkage = "available_externally"
