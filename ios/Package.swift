// swift-tools-version: 6.0

// The package as its tests build it: Apple's modules are replaced by Tests/StandIns.
// `kvcliff setup` builds the same sources with Release/Package.swift, and leaves Tests behind.

import PackageDescription

#if canImport(Darwin)
let metal: [Target] = []  // the real one
#else
let metal: [Target] = [.target(name: "Metal", path: "Tests/StandIns/Metal")]
#endif

let package = Package(
    name: "Runner",
    platforms: [.macOS("15.0")],
    targets: metal + [
        .target(name: "RunnerCore"),
        .target(name: "CoreAIAdapter", dependencies: ["RunnerCore", "CoreAILanguageModels"]),
        .executableTarget(name: "StandInMacShell", dependencies: ["CoreAIAdapter"], path: "Sources/MacShell"),
        .executableTarget(name: "StandInApp", dependencies: ["CoreAIAdapter", "UIKit"], path: "App"),
        .target(
            name: "CoreAILanguageModels", dependencies: metal.map { .target(name: $0.name) },
            path: "Tests/StandIns/CoreAILanguageModels"),
        .target(name: "UIKit", path: "Tests/StandIns/UIKit"),
        .testTarget(name: "RunnerTests", dependencies: ["RunnerCore", "CoreAIAdapter"]),
    ]
)
