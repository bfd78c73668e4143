"""An encoder with its linear layers in 8-bit integers, run by ONNX Runtime on the CPU.

Weights have a fixed scale for each output channel, and activations are quantised dynamically.
Each call takes one sample, so no embedding depends on another sample, and no text is padded.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock
from numpy.typing import NDArray
from torch import Tensor, nn

from crma import files
from crma.encoders import graphs
from crma.errors import CrmaError

GRAPH, ABOUT = "int8.onnx", "int8.json"


class Graph:
    """The converted encoder in a cache folder. Any number of threads may call it."""

    def __init__(self, folder: Path, convert: Callable[[Path], dict[str, Any]]) -> None:
        """If there is no graph yet, `convert` writes one and returns its preprocessing."""
        graphs.runtime()
        with FileLock(folder / "lock"):
            if not (folder / ABOUT).exists():
                with files.atomic(folder / GRAPH) as draft:
                    preparation = convert(draft)
                files.write(folder / ABOUT, files.json_bytes(preparation))
        try:
            self.preparation = json.loads((folder / ABOUT).read_bytes())
            # One sample on each core is faster than all cores on one sample.
            self._session = graphs.session(folder / GRAPH, threads=1)
        except Exception as error:  # the runtime's errors share no base class
            raise CrmaError(f"{folder / GRAPH} is damaged. Run `crma cache clear`.") from error

    def __call__(self, sample: NDArray[Any]) -> NDArray[Any]:
        return self._session.run(None, {"input": sample[None]})[0][0]


def write(module: nn.Module, example: Tensor, path: Path, name: str) -> None:
    """Convert `module`, which takes one image or, if `example` has two axes, one row of tokens."""
    runtime, onnx = graphs.runtime(), graphs.onnx()
    from onnxruntime.quantization import quantize_dynamic

    work = path.with_name(".work")  # The name is fixed, so a killed run's files are cleared later.
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    try:
        with graphs.silence():
            graphs.export_unbatched(module, example).save(
                work / "exported.onnx", external_data=True
            )
            # Only a product with a constant is converted, so transposes of weights are done first.
            options = graphs.options(threads=0)
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.optimized_model_filepath = str(work / "folded.onnx")
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "folded.data"
            )
            runtime.InferenceSession(
                work / "exported.onnx",
                options,
                providers=["CPUExecutionProvider"],
                disabled_optimizers=["MatMulAddFusion"],
            )
            graph = onnx.load(work / "folded.onnx")
            del graph.graph.value_info[:]  # shapes that the quantiser's own changes make stale
            # On CPUs without VNNI, sums of products overflow unless weights keep to 7 bits.
            quantize_dynamic(
                graph, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
            )
    except OSError:
        raise
    except Exception as error:  # the exporter fails in many ways on an unusual model
        raise CrmaError(
            f"The encoder {name} cannot be converted to int8 ({type(error).__name__}). "
            "Add --precision fp32."
        ) from error
    finally:
        shutil.rmtree(work, ignore_errors=True)
