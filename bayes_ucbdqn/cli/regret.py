"""`regret`: compares tabular agents by exact regret."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bayes_ucbdqn.cli.options import AsJson
from bayes_ucbdqn.common.errors import InputError, RunError
from bayes_ucbdqn.runs.signals import Stopped, StopSignals

_WORLD_HELP = (
    "five-rooms, open-grid, chain, river-swim, deep-sea, lower-bound, random, "
    "a Gymnasium toy-text id such as FrozenLake-v1, or an .npz file."
)
_AGENT_HELP = (
    "Repeat for several. The default is the paper's five: ucbvi, rlsvi, bayes-ucbvi, incr-bayes-ucbvi, psrl. "
    "Also: lsvi, epsilon-greedy, ucbvi-hoeffding, ucbvi-bernstein, ssr, opsrl, sos-opsrl, boot-narl, "
    "ucb-advantage, or your own as module:Class."
)
_SET_HELP = "A setting of the world (horizon=50), of all agents (rewards=learned) or of one (opsrl.draws=4)."


def regret(
    world: Annotated[str, Argument(metavar="WORLD", help=_WORLD_HELP)],
    agents: Annotated[list[str] | None, Option("--agent", metavar="NAME", help=_AGENT_HELP)] = None,
    episodes: Annotated[str, Option(metavar="N", help="Episodes for each agent and seed.")] = "5000",
    seeds: Annotated[str, Option(metavar="N", help="How many seeds.")] = "4",
    seed: Annotated[int, Option(metavar="N", help="The first seed.")] = 0,
    out: Annotated[Path | None, Option(metavar="DIR", help="[default: reports/regret/WORLD]")] = None,
    assignments: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help=_SET_HELP)] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Processes. [default: one per core]")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare tabular agents by exact regret. `regret five-rooms` is the paper's Figure 1."""
    from rich.console import Console
    from rich.progress import Progress

    from bayes_ucbdqn.common.folder_names import path_component
    from bayes_ucbdqn.common.machine import usable_cores
    from bayes_ucbdqn.common.settings import parse_assignments, parse_count
    from bayes_ucbdqn.tabular.experiments.comparison import FIGURE_1_AGENTS, Comparison
    from bayes_ucbdqn.tabular.model.checks import as_count

    workers = as_count(usable_cores() if workers is None else workers, "--workers")
    comparison = Comparison(
        world,
        agents or FIGURE_1_AGENTS,
        episodes=parse_count(episodes),
        seeds=parse_count(seeds),
        seed=seed,
        settings=parse_assignments(assignments or []),
    )
    out = out or Path("reports/regret") / path_component(Path(world).name)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {out}: {error.strerror}") from error

    stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    goes_on = "The same command goes on from the seeds that are finished"
    try:
        with StopSignals() as signals, Progress(console=stderr) as progress:
            total = comparison.total_episodes
            task = progress.add_task(f"{total:,} episodes", total=total)

            def advance(played: int) -> None:
                progress.advance(task, played)
                signals.check()

            results = comparison.run(workers, advance, out=out)
    except Stopped as stop:
        stderr.print(f"Stopped by {stop.signal.name}. {goes_on}")
        raise
    except OSError as error:
        raise RunError(f"cannot save to {out}: {error}. {goes_on}") from error
    if as_json:
        print(json.dumps(results.summary(), default=str))
    else:
        _print_table(results.summary())
    stderr.print(f"Saved regret.csv, regret.png and summary.json in {out}")


def _print_table(summary: dict[str, Any]) -> None:
    from bayes_ucbdqn.common.scores_text import format_score
    from bayes_ucbdqn.studies.tables import Table, as_text

    seeds, best = summary["seeds"], format_score(summary["optimal_value"], 6)
    span = f"seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"seed {seeds[0]}"
    print(f"{summary['world']}: V* = {best}, {summary['episodes']:,} episodes, {span}")
    rows = [
        [name, row["mean"], row["margin"], row["late_regret_per_episode"]]
        for name, row in sorted(summary["agents"].items(), key=lambda item: item[1]["mean"])
    ]
    print(as_text(Table(["agent", "regret", "± 95%", "per episode, last 10%"], rows)))
