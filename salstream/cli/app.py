"""The Typer application. It imports only the requested command."""

import gc
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from salstream import __version__
from salstream.errors import load_opencv

COMMANDS = {
    "demo": "Annotate a bundled sample clip.",
    "annotate": "Draw saliency overlays on videos or images.",
    "maps": "Save saliency maps as PNG files.",
    "summarize": "Find shots, events, keyframes and highlights.",
    "shots": "List the shots of a video.",
    "reframe": "Crop videos to another aspect ratio.",
    "live": "Preview or record a camera or a stream, or feed a virtual camera.",
    "cameras": "List the cameras.",
    "evaluate": "Score methods against labeled data.",
}
"""The help summary by command name. `commands.py` has a `create_<name>_command` for each."""


class _LazyCommandGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, summary in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if (name := args[0]) in COMMANDS:
            gc.disable()  # imports allocate many objects but create no garbage
            load_opencv()
            from salstream.cli import commands

            self.add_command(getattr(commands, f"create_{name}_command")(), name)
            gc.freeze()
            gc.enable()
        return super().resolve_command(ctx, args)


app = typer.Typer(
    cls=_LazyCommandGroup,
    description="Detect the salient subjects of a video, frame by frame.",
    epilog="Example: salstream annotate clip.mp4",
    no_args_is_help=True,
    rich_markup_mode=None,  # importing Rich's help formatter takes as long as importing OpenCV
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"salstream {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", description="Show the version.", callback=_show_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass
