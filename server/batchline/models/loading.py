"""Loads a worker and settles how its model may be batched. This blocks, so it runs off the event loop."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace

from batchline.models.source import ModelSource
from batchline_batching.options import BatchOptions
from batchline_batching.probe import probed
from batchline_protos.errors import SetupError
from batchline_protos.facts import ModelFacts, Verdict
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.worker import Worker, WorkerOptions

log = logging.getLogger("batchline")


@dataclass(frozen=True)
class LoadedModel:
    source: ModelSource
    worker: Worker
    facts: ModelFacts


def load_model(source: ModelSource, cores: int) -> LoadedModel:
    """Raises SetupError, whatever went wrong."""
    try:
        with ExitStack() as on_failure:
            worker = source.worker(source.path, _worker_options(source.options, cores))
            on_failure.callback(worker.close)
            facts = _settled(worker, worker.load(), source.options.assume_independent_rows)
            on_failure.pop_all()
    except (Exception, SystemExit) as error:
        log.debug("loading %s failed", source.path, exc_info=True)
        cause = error if isinstance(error, SetupError) else f"{type(error).__name__}: {error}"
        raise SetupError(f"{source.path} can't be served: {cause}") from None
    return LoadedModel(source, worker, facts)


def _worker_options(options: BatchOptions, cores: int) -> WorkerOptions:
    if options.threads:
        return WorkerOptions((options.threads,), options.lanes or max(1, cores // options.threads))
    if options.lanes:
        return WorkerOptions((max(1, cores // options.lanes),), options.lanes)
    # One thread on each core gives the most throughput; all cores on one batch, the least latency.
    return WorkerOptions(tuple(sorted({1, cores})), cores)


def _settled(worker: Worker, facts: ModelFacts, assume_independent_rows: bool) -> ModelFacts:
    if not isinstance(facts, ModelFacts):
        raise SetupError(f"{type(worker).__name__}.load must return its facts, as in `return super().load()`")
    if not facts.signature.outputs:
        raise SetupError("it declares no outputs")
    verdict = probed(worker.run, facts)
    if not verdict.independent and assume_independent_rows:
        verdict = Verdict(True, f"assume_independent_rows is set, although {verdict.reason}")
    if not verdict.independent:
        return replace(facts, verdict=verdict)
    # Whatever the model declares for axis 0, the batcher takes and gives any number of rows.
    declared_rows = {spec.wire_shape[0] for spec in facts.signature.required_inputs if spec.shape} - {-1}
    if len(declared_rows) > 1:
        raise SetupError(f"its rows can't be batched, as its inputs have {sorted(declared_rows)} of them")
    signature = Signature(
        tuple(spec if spec.optional else _with_free_rows(spec) for spec in facts.signature.inputs),
        tuple(map(_with_free_rows, facts.signature.outputs)),
    )
    verdict = replace(verdict, fixed_rows=next(iter(declared_rows), verdict.fixed_rows))
    return replace(facts, verdict=verdict, signature=signature)


def _with_free_rows(spec: TensorSpec) -> TensorSpec:
    if spec.shape and isinstance(spec.shape[0], int):
        return replace(spec, shape=(-1, *spec.shape[1:]))
    return spec
