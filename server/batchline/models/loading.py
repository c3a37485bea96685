"""Loads a worker and settles how its model may be batched. This blocks, so it runs off the event loop."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from platformdirs import user_cache_path

from batchline.models.source import ModelSource
from batchline.models.view import DeclaredView
from batchline.tensor_files import read_arrays
from batchline_batching.assembly import assembler_for
from batchline_batching.probe import probed
from batchline_protos.datatypes import Tensors
from batchline_protos.errors import BatchlineError, SetupError
from batchline_protos.facts import Description, ModelFacts, Verdict
from batchline_protos.messages import Request
from batchline_protos.padding import filled
from batchline_protos.placement import Placement
from batchline_protos.signature import Signature, TensorSpec
from batchline_workers.scratch import with_scratch_advice
from batchline_workers.worker import Worker, WorkerOptions

log = logging.getLogger("batchline")


@dataclass(frozen=True)
class LoadedModel:
    source: ModelSource
    worker: Worker
    facts: ModelFacts

    @property
    def placement(self) -> Placement:
        """As it is now."""
        placement = self.worker.placement() or self.facts.placement
        return msgspec.structs.replace(placement, requested=self.source.options.requested_device)


def load_model(source: ModelSource, cores: int, *, probe: bool = True) -> LoadedModel:
    """Raises SetupError, whatever went wrong. Without the probe, the model must not be given batches."""
    if source.options.steps:
        steps = ", ".join(step.model for step in source.options.steps)
        raise SetupError(
            f"{source.path} is a pipeline, and this command takes one model; its steps are {steps}"
        )
    with blaming(source), ExitStack() as on_failure:
        worker = source.worker(source.path, _worker_options(source, cores))
        on_failure.callback(worker.close)
        facts = _judged(worker, worker.load(), source.options.assume_independent_rows, probe=probe)
        view = DeclaredView(source.declared.config, facts)
        worker, facts = view.around(worker), view.applied_to(_with_any_rows(view.batchable(facts)))
        if probe:
            _warm_up(worker, facts, source.declared.warmups)
        on_failure.pop_all()
    return LoadedModel(source, worker, facts)


def describe_model(source: ModelSource) -> Description | None:
    with blaming(source):
        return source.worker(source.path, WorkerOptions()).describe()


@contextmanager
def blaming(source: ModelSource, goal: str = "served") -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        log.debug("loading %s failed", source.path, exc_info=True)
        cause = error if isinstance(error, SetupError) else f"{type(error).__name__}: {error}"
        raise SetupError(with_scratch_advice(f"{source.shown_path} can't be {goal}: {cause}")) from None


def _worker_options(source: ModelSource, cores: int) -> WorkerOptions:
    options = source.options
    device = options.requested_device
    devices = source.worker.devices
    if devices is not None and device not in ("auto", *devices):
        raise SetupError(f"its worker has no device {device!r}; use auto or {' or '.join(devices)}")
    lanes = options.lanes or max(1, cores // (options.threads or 1))
    if options.threads or options.lanes:
        thread_counts = [options.threads or max(1, cores // lanes)]
    else:
        # One thread on each core gives the most throughput; all cores on one batch, the least latency.
        thread_counts = sorted({1, cores})
    return WorkerOptions(
        name=source.name,
        version=source.version,
        config=source.declared.config,
        thread_counts=tuple(thread_counts),
        lanes=lanes,
        lanes_were_given=options.lanes is not None,
        device=device,
        fallback=options.fallback == "cpu" if options.fallback else device == "auto",
        provider_options={key: _as_text(value) for key, value in options.provider_options.items()},
        min_offload=options.min_offload,
        max_error=options.max_error,
        sample=read_arrays(options.sample) if options.sample else None,
        max_rows=options.max_batch_size,
        assume_independent_rows=options.assume_independent_rows,
        cache_dir=Path(options.cache_dir).absolute()
        if options.cache_dir
        else user_cache_path("batchline", appauthor=False),
        bundled=source.bundle.compiled if source.bundle else None,
        operators=options.operators,
        load_timeout_seconds=options.load_timeout_seconds,
        run_timeout_seconds=options.run_timeout_seconds,
    )


def _as_text(value: object) -> str:
    """Providers take only text, and all of them read 1 and 0."""
    return str(int(value) if isinstance(value, bool) else value)


def _probed(worker: Worker, facts: ModelFacts) -> Verdict:
    verdict = facts.verdict
    for side in worker.to_probe(facts) if verdict.independent else ():
        its_own = probed(side.worker.run, side.facts)
        if not its_own.independent:
            return its_own
        if verdict.padding and not its_own.padding:
            verdict = replace(verdict, padding=None, padding_reason=its_own.padding_reason)
    return verdict


def _judged(worker: Worker, facts: ModelFacts, assume_independent_rows: bool, *, probe: bool) -> ModelFacts:
    if not isinstance(facts, ModelFacts):
        raise SetupError(f"{type(worker).__name__}.load must return its facts, as in `return super().load()`")
    if not facts.signature.outputs:
        raise SetupError("it declares no outputs")
    verdict = _probed(worker, facts) if probe else facts.verdict
    if not verdict.independent and assume_independent_rows:
        verdict = Verdict(True, f"assume_independent_rows is set, although {verdict.reason}")
        # Rows that mix may cost far more together than apart, so no measurement bounds a larger batch.
        facts = replace(facts, cost_follows_shape=False)
    return replace(facts, verdict=verdict)


def _with_any_rows(facts: ModelFacts) -> ModelFacts:
    """Whatever the model declares for axis 0, the batcher takes and gives any number of rows."""
    verdict = facts.verdict
    if not verdict.independent:
        return facts
    declared_rows = facts.signature.declared_rows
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


def _warm_up(worker: Worker, facts: ModelFacts, warmups: Sequence[Tensors]) -> None:
    assembler = assembler_for(worker.run, facts)
    rows = facts.verdict.fixed_rows if facts.verdict.independent else None
    for inputs in warmups:
        try:
            facts.signature.check_inputs(inputs)
            request = Request(filled(inputs, rows) if rows and facts.signature.has_rows(inputs) else inputs)
            outcome = assembler.run_alone(request, facts.thread_counts[0])
        except BatchlineError as error:
            outcome = error
        if isinstance(outcome, BatchlineError):
            raise SetupError(f"its model_warmup failed: {outcome}")
