//! Sets `FIRMWARE_DIR` to where the simulator's build has put the ELF of each firmware binary.

fn main() {
    let folder = std::env::var("DEP_FERRONIC_MODELS_FIRMWARE").expect("ferronic-sim sets this");
    println!("cargo::rustc-env=FIRMWARE_DIR={folder}");
    println!("cargo::rerun-if-changed=build.rs");
}
