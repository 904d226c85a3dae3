"""The iOS app's Xcode project, as an XcodeGen spec."""

from __future__ import annotations

from kvcliff.runners.program import Json

APP_NAME = "KVCliff"


def app_id(team: str) -> str:
    """The same for every runtime: the apps replace each other, and share the container with its bundles."""
    return f"dev.kvcliff.runner.t{team.lower()}"


def project_spec(team: str, stamp: str, identifier: str | None = None) -> Json:
    info = {
        "CFBundleDisplayName": "kvcliff",
        "CFBundleVersion": stamp,
        "UIApplicationSceneManifest": {"UIApplicationSupportsMultipleScenes": False},
        "UILaunchScreen": {},
    }
    entitlements = {"com.apple.developer.kernel.increased-memory-limit": True}
    settings = {
        "CODE_SIGN_STYLE": "Automatic",
        "DEVELOPMENT_TEAM": team,
        "PRODUCT_BUNDLE_IDENTIFIER": identifier or app_id(team),
    }
    app = {
        "type": "application",
        "platform": "iOS",
        "deploymentTarget": "27.0",
        "sources": ["App"],
        "dependencies": [{"package": "Runner"}],
        "info": {"path": "Info.plist", "properties": info},
        "entitlements": {"path": f"{APP_NAME}.entitlements", "properties": entitlements},
        "settings": {"base": settings},
        "scheme": {},
    }
    return {"name": APP_NAME, "packages": {"Runner": {"path": "Runner"}}, "targets": {APP_NAME: app}}
