// swift-tools-version: 6.0

// `kvcliff setup` puts this manifest and Sources/ beside a checkout of the target's runtime.

import PackageDescription

let package = Package(
    name: "Runner",
    platforms: [.macOS("27.0"), .iOS("27.0")],
    products: [
        .library(name: "Runner", targets: ["RunnerCore", "CoreAIAdapter"]),
        .executable(name: "kvcliff-runner", targets: ["MacShell"]),
    ],
    dependencies: [.package(path: "../coreai-models")],
    targets: [
        .target(name: "RunnerCore"),
        .target(
            name: "CoreAIAdapter",
            dependencies: ["RunnerCore", .product(name: "CoreAILM", package: "coreai-models")]
        ),
        .executableTarget(name: "MacShell", dependencies: ["RunnerCore", "CoreAIAdapter"]),
    ]
)
