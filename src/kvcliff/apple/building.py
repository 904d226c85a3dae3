"""Building the Swift runner in Release, in a folder of its own beside a checkout of its runtime."""

from __future__ import annotations

import secrets
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from kvcliff.apple.app_project import APP_NAME, app_id, project_spec
from kvcliff.apple.build_failures import explain_failure
from kvcliff.apple.builds import RUNNER_VERSION, Build, build_folder, on_earlier_default, save_build
from kvcliff.apple.guard import guard_cap
from kvcliff.apple.packages import pin_as_the_runtime_does, resolved_versions
from kvcliff.apple.runtime import STAND_IN_MARK, Runtime, sampling_warning
from kvcliff.apple.tools import output_of, selected_xcode
from kvcliff.config.runtime_tags import DEFAULT_REVISION, EARLIER_DEFAULT_REVISION
from kvcliff.errors import KvcliffError
from kvcliff.files import write_atomic, write_json
from kvcliff.locks import held
from kvcliff.machine.bundles import file_sizes
from kvcliff.resources import shipped
from kvcliff.runners.program import Json

_SHELL = "kvcliff-runner"
_XCODE_PINS = f"{APP_NAME}.xcodeproj/project.xcworkspace/xcshareddata/swiftpm"


def build_app(options: Json, team: str, udid: str, identifier: str | None = None) -> Build:
    if not shutil.which("xcodegen"):
        raise KvcliffError("Building the app needs XcodeGen. Install it with `brew install xcodegen`.")

    def compile_app(work: Path, stamp: str, out: Path) -> Path:
        write_json(work / "project.json", project_spec(team, stamp, identifier))
        _step(work, "xcodegen", "generate", "--spec", "project.json")
        pin_as_the_runtime_does(work / "coreai-models", work / _XCODE_PINS)
        # Naming the phone lets Xcode add it to the team's provisioning profile.
        _step(
            work, "xcodebuild", "-project", f"{APP_NAME}.xcodeproj", "-scheme", APP_NAME,
            "-configuration", "Release", "-sdk", "iphoneos", "-destination", f"platform=iOS,id={udid}",
            "-derivedDataPath", "build", "-allowProvisioningUpdates", "-allowProvisioningDeviceRegistration",
            "build",
        )  # fmt: skip
        app = work / "build" / "Build" / "Products" / "Release-iphoneos" / f"{APP_NAME}.app"
        return _keep(app, out)

    return _build(options, compile_app, _XCODE_PINS, identifier or app_id(team))


def build_shell(options: Json) -> Build:
    def compile_shell(work: Path, stamp: str, out: Path) -> Path:
        swift = ("xcrun", "swift", "build", "-c", "release", "--package-path", str(work / "Runner"))
        pin_as_the_runtime_does(work / "coreai-models", work / "Runner")
        _step(work, *swift, "--product", _SHELL)
        binaries = Path(output_of(*swift, "--show-bin-path").splitlines()[-1])
        for resources in binaries.glob("*.bundle"):
            _keep(resources, out)
        return _keep(binaries / _SHELL, out)

    return _build(options, compile_shell, "Runner")


def _build(
    options: Json, compile_into: Callable[[Path, str, Path], Path], pins: str, identifier: str = ""
) -> Build:
    """The last good build stays in use until the new one is whole."""
    folder = build_folder(options)
    work, products = folder / "work", folder / "products"
    xcode = selected_xcode()
    with held(folder / "lock", waiting="Waiting for another `kvcliff setup`."):
        wanted = Runtime.of(options)
        runtime = wanted.check_out(work / "coreai-models")
        for note in filter(None, [default_change(options), sampling_warning(runtime)]):
            print(note, file=sys.stderr)
        print(f"Building the runner against {runtime} with {xcode}.", file=sys.stderr, flush=True)
        _copy_sources(work)
        stamp = str(10**8 + secrets.randbelow(9 * 10**8))
        product = compile_into(work, stamp, products / stamp)
        build = Build(
            stamp=stamp,
            product=str(product),
            runtime=runtime,
            xcode=xcode,
            runner=RUNNER_VERSION,
            stand_in=(work / "coreai-models" / STAND_IN_MARK).exists(),
            app_id=identifier,
            watches_gpu=True,
            guard_cap=guard_cap(work / "coreai-models") if wanted.guard else None,
            packages=resolved_versions(work / pins),
        )
        save_build(options, build)
        for older in products.iterdir():
            if older.name != stamp:
                shutil.rmtree(older, ignore_errors=True)
    return build


def default_change(options: Json) -> str | None:
    """What setup does to a target whose runner is of the earlier default revision."""
    if not on_earlier_default(options):
        return None
    return (
        f"This target names no revision, and has run {EARLIER_DEFAULT_REVISION}, which has no guard. Setup "
        f"moves it to {DEFAULT_REVISION}, whose guard caps a growing cache on iOS, and its cells then run "
        "again. To go on testing without a guard, add `runtime: {guard: off}`."
    )


def _copy_sources(work: Path) -> None:
    """By content alone, since the installed files may be read-only. Tests/ is left behind."""
    sources = shipped("ios")
    write_atomic(work / "Runner" / "Package.swift", (sources / "Release" / "Package.swift").read_bytes())
    for origin, copy in ((sources / "Sources", work / "Runner" / "Sources"), (sources / "App", work / "App")):
        shutil.rmtree(copy, ignore_errors=True)
        for name in file_sizes(origin):
            write_atomic(copy / name, (origin / name).read_bytes(), durable=False)


def _step(work: Path, *command: str) -> None:
    log = work / "build.log"
    with log.open("wb") as stream:
        done = subprocess.run(command, cwd=work, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream)
    if done.returncode:
        raise KvcliffError(explain_failure(log))


def _keep(product: Path, out: Path) -> Path:
    if not product.exists():
        raise KvcliffError(f"The build reported success, but there is no {product}.")
    out.mkdir(parents=True, exist_ok=True)
    if product.is_dir():
        return shutil.copytree(product, out / product.name, symlinks=True)
    return Path(shutil.copy2(product, out))
