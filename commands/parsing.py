"""Command lines: flags from dataclasses, and errors without tracebacks."""

import argparse
import difflib
import errno
import gc
import inspect
import io
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from commands.options import SHARED
from utils.device.heap import keep_freed_memory
from utils.errors import DiffDyGError
from utils.progress import note
from utils.settings import Setting, settings_of

Flags = Mapping[str, Any]  # only what was typed, or passed as keywords


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise DiffDyGError(f"{message}. See --help.")


def _add(group: Any, setting: Setting, hidden: bool = False) -> None:
    shown = setting.default not in ("", (), None) and setting.default is not False
    default = " ".join(map(str, setting.default)) if setting.many else setting.default
    text = setting.option.help + (f" (default {default})" if shown else "")
    common: dict[str, Any] = {"default": argparse.SUPPRESS, "dest": setting.name}
    described = {**common, "help": argparse.SUPPRESS if hidden else text.replace("%", "%%")}
    if setting.type is bool:
        group.add_argument(f"--{setting.name}", nargs="?", const=True, metavar="true|false", **described)
        group.add_argument(f"--no_{setting.name}", action="store_false", help=argparse.SUPPRESS, **common)
    else:
        metavar = "|".join(map(str, setting.choices)) or {int: "N", float: "X"}.get(setting.type, "TEXT")
        several = {"nargs": "+", "action": "extend"} if setting.many else {}  # a second --input adds to the first
        group.add_argument(f"--{setting.name}", metavar=metavar, **several, **described)


def shipped_model_names() -> list[str]:
    """From the file names, which takes no import of torch."""
    files = (Path(__file__).parents[1] / "models").glob("[A-Z]*.py")
    return sorted(file.stem.replace("_", "+") for file in files)


def parse_flags(argv: Sequence[str] | None, description: str, groups: Sequence[type], models: bool = True) -> Flags:
    """The flags that were typed, as text. With `models`, every model's and the shared ones are accepted unlisted."""
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = _Parser(usage="%(prog)s [flags]", description=description, formatter_class=argparse.RawTextHelpFormatter)
    added: set[str] = set()

    def add_group(title: str, config_class: type, hidden: bool = False) -> None:
        group = parser if hidden else parser.add_argument_group(title)
        for name, setting in settings_of(config_class).items():
            if name not in added:
                added.add(name)
                _add(group, setting, hidden)

    for config_class in groups:
        add_group(inspect.cleandoc(config_class.__doc__ or "").rstrip("."), config_class)
    if models:
        for config_class in SHARED:
            add_group("", config_class, hidden=True)
        parser.epilog = (
            f"Models: {', '.join(shipped_model_names())}.\nAdd --model_name NAME to see a model's own flags."
        )
        early = _Parser(add_help=False, allow_abbrev=False)
        early.add_argument("-h", "--help", action="store_true")
        early.add_argument("--model_name")
        early.add_argument("--model_file")
        chosen = early.parse_known_args(argv)[0]
        if chosen.model_name or chosen.model_file or not chosen.help:
            from models.registry import all_models, find_model, load_model_file

            names = load_model_file(Path(chosen.model_file)) if chosen.model_file else []
            for name in [chosen.model_name] if chosen.model_name else names:
                if chosen.help or name in all_models():
                    add_group(name, find_model(name).config_class)
            for spec in all_models().values():
                add_group(spec.name, spec.config_class, hidden=True)
    flags, unknown = parser.parse_known_args(argv)
    if unknown:
        close = difflib.get_close_matches(unknown[0].lstrip("-").split("=")[0], added, n=1)
        parser.error(f"Unknown argument {unknown[0]}" + (f" (did you mean --{close[0]}?)" if close else ""))
    return vars(flags)


def run_command(command: Callable[[], int | None]) -> int:
    """The exit status. Problems that the user can fix are one line on standard error."""
    keep_freed_memory()
    gc.set_threshold(*gc.get_threshold()[:2], 100)  # full collections take half a second of importing torch
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # an id may be outside the console's encoding
    try:
        return command() or 0
    except DiffDyGError as error:
        note(f"Error: {error}")
    except ModuleNotFoundError as error:
        note(f"Error: This needs the package {str(error.name).partition('.')[0]}. Install it with pip.")
    except BrokenPipeError:
        return 0
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            note(f"Error: The disk is full{where}. Saved work is intact: free some space and run the command again.")
        else:
            note(f"Error: {error.strerror or error}{where}.")
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(
            text in str(error) for text in ("out of memory", "allocate memory")
        ):
            raise
        note("Error: Out of memory. Lower the model's sizes, such as --num_neighbors, or use a larger machine.")
    except KeyboardInterrupt:
        note("Interrupted. Run the same command again to continue.")
        return 130
    return 1
