// swift-tools-version: 6.0

// Test only: this folder in the place of the coreai-models package, to build Release/Package.swift against.

import PackageDescription

#if canImport(Darwin)
let metal: [Target] = []  // the real one
#else
let metal: [Target] = [.target(name: "Metal", path: "Metal")]
#endif

let package = Package(
    name: "coreai-models",
    platforms: [.macOS("15.0")],
    products: [.library(name: "CoreAILM", targets: ["CoreAILanguageModels"])],
    targets: metal + [
        .target(
            name: "CoreAILanguageModels", dependencies: metal.map { .target(name: $0.name) },
            path: "CoreAILanguageModels", swiftSettings: [.define("LATER_RUNTIME")])
    ]
)
