//! The RTL's copy of the definitions must be the one that this crate generates.

use std::process::Command;

#[test]
fn the_committed_package_is_current() {
    let generated = Command::new(env!("CARGO_BIN_EXE_rtl-package")).output().unwrap();
    assert!(
        generated.stdout == include_bytes!("../rtl/ferronic_regs_pkg.sv"),
        "rtl/ferronic_regs_pkg.sv is out of date; its first lines say how to make it again"
    );
}
