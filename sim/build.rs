//! Builds the firmware and, with the feature `models`, verilates the RTL. The scripts that do so
//! download nothing: when a tool is missing, they name the command that installs it.

use std::path::{Path, PathBuf};
use std::process::{Command, exit};
use std::{env, fs};

/// The hart counts for which a model is linked, unless `FERRONIC_SIM_HARTS` lists others.
const DEFAULT_HARTS: &str = "1,2,8";

/// What the models and the firmware are built from.
const INPUTS: &[&str] = &[
    "firmware/Cargo.toml",
    "firmware/boot",
    "firmware/runtime",
    "firmware/src",
    "hdl-bindings/Cargo.toml",
    "hdl-bindings/rtl",
    "hdl-bindings/src",
    "scripts/build-models",
    "scripts/cargo-firmware",
    "scripts/firmware-rustc",
    "scripts/paths.sh",
    "scripts/rtl.sh",
    "sim/model",
];

fn main() {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets this"));
    let root = package.parent().expect("the package is inside the repository");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets this"));
    for input in INPUTS {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    for variable in ["FERRONIC_SIM_HARTS", "DEFMT_LOG"] {
        println!("cargo::rerun-if-env-changed={variable}");
    }
    if env::var_os("CARGO_FEATURE_MODELS").is_some() {
        build_models(root, &out);
    }
    build_firmware(root, &out);
}

fn build_models(root: &Path, out: &Path) {
    let list = env::var("FERRONIC_SIM_HARTS").unwrap_or(DEFAULT_HARTS.into());
    let Ok(harts) = list.split(',').map(|n| n.trim().parse()).collect::<Result<Vec<u32>, _>>()
    else {
        eprintln!("error: FERRONIC_SIM_HARTS is {list:?}, but must be a list such as 1,2,8");
        exit(1);
    };
    let entries: String = harts
        .iter()
        .map(|n| format!("{n} => ferronic_new_fast_{n}, ferronic_new_traced_{n};"))
        .collect();
    fs::write(out.join("models.rs"), format!("models! {{ {entries} }}")).expect("OUT_DIR");

    let mut script = Command::new(root.join("scripts/build-models"));
    run(script.arg(out).args(harts.iter().map(u32::to_string)));
    println!("cargo::rustc-link-search=native={}", out.display());
    for library in ["static=ferronic_models", "stdc++", "z", "lz4"] {
        println!("cargo::rustc-link-lib={library}");
    }
}

fn build_firmware(root: &Path, out: &Path) {
    // Beside cargo's `build` folder, so that builds and clippy, whose OUT_DIRs differ, share it.
    let target = out.ancestors().nth(3).unwrap_or(out).join("firmware-build");
    run(Command::new(root.join("scripts/cargo-firmware"))
        .args(["build", "--release", "--locked"])
        .env("FERRONIC_FIRMWARE_TARGET_DIR", &target)
        .env_remove("RUSTC_WORKSPACE_WRAPPER"));
    let binaries = target.join("riscv32im-unknown-none-elf/release");
    for (binary, name) in [("ferronic-runtime", "firmware.elf"), ("boot-rom", "boot-rom.bin")] {
        fs::copy(binaries.join(binary), out.join(name)).expect("cargo has just built the firmware");
    }
    // For the system tests, which load other firmware too.
    println!("cargo::metadata=firmware={}", binaries.display());
}

fn run(command: &mut Command) {
    match command.status() {
        Ok(status) if status.success() => return,
        Ok(status) => eprintln!("error: {} failed: {status}", command.get_program().display()),
        Err(error) => eprintln!("error: cannot run {}: {error}", command.get_program().display()),
    }
    exit(1);
}
