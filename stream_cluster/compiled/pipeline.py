"""numba's compiler, with changes that suit kernels made of many small functions and short loops.

Indices are never negative, so they are not checked for counting from the end. And LLVM leaves
loops as they are written: unrolled and vectorised, they take longer to enter than to run.
Helpers become machine code only as part of an entry.
"""

import functools
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


class Compiler(CompilerBase):  # type: ignore[misc]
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
        if "alwaysinline" not in self.function.attributes:
            self.function.attributes.add("noinline")  # Copies would only add to the compile time.
        finish = _keep_for_callers if self.flags.no_cpython_wrapper else _optimise
        self.library._optimize_final_module = functools.partial(finish, self.library)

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
    if not isinstance(container, types.Array):
        return signature
    if isinstance(index, types.BaseTuple):
        index = types.BaseTuple.from_types([_unsigned(part) for part in index])
    return signature.replace(args=(container, _unsigned(index), *value))


def _unsigned(index: Any) -> Any:
    return types.uint64 if isinstance(index, types.Integer) else index


def _keep_for_callers(library: Any) -> None:
    """Each entry gets its own copy of a helper, so optimising and emitting it here is wasted."""
    library._finalized = True  # or asking for the copy would start over
    library._get_module_for_linking()
    for function in library._final_module.functions:
        if not function.is_declaration:
            function.linkage = "available_externally"


def _optimise(library: Any) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    builder = llvm.create_pass_builder(library.codegen._tm, options)
    builder.getModulePassManager().run(library._final_module, builder)
