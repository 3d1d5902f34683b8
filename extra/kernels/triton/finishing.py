"""Turns the jobs of a lowered graph into programs: it joins the small ones, compiles them, and has them checked."""

import collections
from collections.abc import Callable, Iterator

from tinygrad import Device, UOp

from extra.graph import programs
from extra.graph.levels import levels
from extra.graph.lowering import Pass
from extra.graph.memory import allocate
from extra.kernels.triton import compiling, fitness, jobs
from extra.kernels.triton.jobs import Job
from extra.kernels.triton.launch import job_of

MOST_JOINED = 24  # jobs. The time to compile a launch grows with their number
_programs: dict[tuple[Job, str], UOp] = {}


def _groups(sink: UOp, device: str) -> Iterator[list[tuple[UOp, Job]]]:
    """The calls that are to be one launch, each with its job, in an order in which they can run."""
    for level in levels(sink):
        alike = collections.defaultdict[object, list[tuple[UOp, Job]]](list)
        for call in level:
            if (job := job_of(call)) and call.src[1].device == device:
                alike[(job.name, job.warps) if job.may_join else call].append((call, job))
        for group in alike.values():
            yield from (group[start : start + MOST_JOINED] for start in range(0, len(group), MOST_JOINED))


def _program(job: Job, compiled: compiling.Compiled, device: str) -> UOp:
    numbers = range(len(job.slots))
    info = programs.ProgramInfo(
        name=jobs.entry(job),
        global_size=(job.programs, 1, 1),
        local_size=(32 * job.warps, 1, 1),
        globals=tuple(range(compiled.pointers)),
        outs=tuple(number for number in numbers if job.slots[number].is_written),
        ins=tuple(number for number in numbers if job.slots[number].is_read),
        target=Device[device].renderer.target,
    )
    estimates = programs.Estimates(ops=job.operations, lds=job.bytes, mem=job.bytes)
    return programs.program(info, compiled.source, compiled.cubin, estimates)


def _prepare(wanted: list[Job], device: str) -> None:
    """Raises `UnfitError` if one cannot be compiled, or computes wrongly."""
    new = [job for job in dict.fromkeys(wanted) if (job, device) not in _programs]
    try:
        compiled = compiling.compile_all(new, device)
    except compiling.CompileError as error:
        fitness.give_up(device, str(error))
    made = {job: _program(job, each, device) for job, each in zip(new, compiled, strict=True)}
    fitness.check(made, device)
    _programs.update({(job, device): program for job, program in made.items()})


def finish(sink: UOp, device: str) -> Callable[[UOp], UOp]:
    groups = list(_groups(sink, device))
    wanted = [jobs.joined([job for _, job in group]) for group in groups]
    _prepare(wanted, device)
    done = Pass(lambda _, node: node)
    scratch = allocate(4, device)  # Triton adds pointers to such memory, which none of our kernels uses
    for group, job in zip(groups, wanted, strict=True):
        program = _programs[job, device]
        buffers = [done[buffer] for call, _ in group for buffer in call.src[1:]]
        unused = [scratch] * (len(program.arg.globals) - len(buffers))
        done.update(dict.fromkeys((call for call, _ in group), programs.call(program, *buffers, *unused)))
    return done.__getitem__
