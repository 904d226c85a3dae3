// swift-tools-version: 6.0

// Test only: this folder in the place of the coreai-models package, to build Release/Package.swift against.

import PackageDescription

let package = Package(
    name: "coreai-models",
    platforms: [.macOS("15.0")],
    products: [.library(name: "CoreAILM", targets: ["CoreAILanguageModels"])],
    targets: [
        .target(
            name: "CoreAILanguageModels", path: "CoreAILanguageModels",
            swiftSettings: [.define("LATER_RUNTIME")])
    ]
)
