"""Builds the wheel: the flat layout moves under one package, diffdyg, so that it works beside a user's own utils.py."""

import re
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = (
    "commands", "evaluate_models_utils", "experiments", "models", "preprocessing", "serving", "training", "utils",
)  # fmt: skip
_FOR_THE_DOCS = {"results_page", "drift_sweep.py"}
_OWN_IMPORT = re.compile(rf"^(\s*from )(?=({'|'.join(PACKAGES)})\b[\w.]* import )", re.MULTILINE)


class FlatLayoutHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root, self._staging = Path(self.root), tempfile.TemporaryDirectory()
        scripts = [root / "diffdyg.py"]
        inside = [path for name in PACKAGES for path in (root / name).rglob("*") if path.suffix in (".py", ".csv")]
        for path in scripts + [path for path in inside if _FOR_THE_DOCS.isdisjoint(path.relative_to(root).parts)]:
            target = Path(self._staging.name, "__init__.py" if path.name == "diffdyg.py" else path.relative_to(root))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(_OWN_IMPORT.sub(r"\1diffdyg.", path.read_text("utf-8")), "utf-8")
        Path(self._staging.name, "py.typed").touch()
        Path(self._staging.name, "__main__.py").write_text("from diffdyg import main\n\nraise SystemExit(main())\n")
        build_data["force_include"][self._staging.name] = "diffdyg"
