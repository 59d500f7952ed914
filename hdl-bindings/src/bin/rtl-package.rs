//! Prints `rtl/ferronic_regs_pkg.sv`, the RTL's copy of the definitions in this crate.

use ferronic_bindings::card::{map, registers::Registers, rom, words};
use ferronic_bindings::define::Named;
use ferronic_bindings::host::{bar, boot, limits};
use ferronic_bindings::wire::{ethernet, ip, roce};

fn constants(prefix: &str, list: &[Named]) {
    println!();
    for (name, value) in list {
        println!("  localparam int unsigned {prefix}{} = 32'h{value:X};", name.to_uppercase());
    }
}

fn enumeration(name: &str, prefix: &str, bits: u32, list: &[Named]) {
    let variants: Vec<_> =
        list.iter().map(|(name, value)| format!("    {prefix}{name} = {bits}'d{value}")).collect();
    println!(
        "\n  typedef enum logic [{}:0] {{\n{}\n  }} {name}_e;",
        bits - 1,
        variants.join(",\n")
    );
}

fn structure(name: &str, fields: &[Named]) {
    println!("\n  typedef struct packed {{");
    for (field, bits) in fields.iter().rev() {
        match bits {
            1 => println!("    logic {field};"),
            _ => println!("    logic [{}:0] {field};", bits - 1),
        }
    }
    println!("  }} {name}_t;");
}

/// Flags are consecutive bits, so they make a structure too.
fn flags(name: &str, list: &[Named]) {
    let names: Vec<_> = list.iter().map(|(flag, _)| flag.to_lowercase()).collect();
    assert!(list.iter().enumerate().all(|(bit, (_, mask))| *mask == 1 << bit));
    let fields: Vec<_> = names.into_iter().map(|name| (&*name.leak(), 1)).collect();
    structure(name, &fields);
}

fn main() {
    println!("// Generated from hdl-bindings/src, where each name is explained. Do not edit; run");
    println!("//   cargo run --bin rtl-package > hdl-bindings/rtl/ferronic_regs_pkg.sv");
    print!("package ferronic_regs_pkg;");
    constants("", limits::CONSTANTS);
    constants("BAR_", bar::CONSTANTS);
    constants("CARD_", map::CONSTANTS);
    constants("ETHERNET_", ethernet::CONSTANTS);
    constants("IP_", ip::CONSTANTS);
    constants("ROCE_", roce::CONSTANTS);
    constants("REG_", Registers::OFFSETS);
    constants("ROM_", rom::CONSTANTS);
    constants("ROM_REG_", rom::RomRegisters::OFFSETS);
    constants("", &[("COUNTERS", bar::Counter::ALL.len() as u32)]);
    enumeration("counter", "Count", 4, bar::Counter::NAMED);
    enumeration("opcode", "Opcode", 8, roce::Opcode::NAMED);
    enumeration("frame_kind", "Frame", 2, words::FrameKind::NAMED);
    enumeration("event", "Event", 5, words::Event::NAMED);
    enumeration("probe", "Probe", 2, words::Probe::NAMED);
    enumeration("fetch_for", "FetchFor", 2, words::FetchFor::NAMED);
    enumeration("action", "Action", 2, words::Action::NAMED);
    enumeration("stage", "Stage", 3, boot::Stage::NAMED);
    enumeration("cause", "Cause", 3, boot::Cause::NAMED);
    flags("hart_state", words::HartState::NAMED);
    flags("pending", words::Pending::NAMED);
    flags("signal_flags", words::SignalFlags::NAMED);
    flags("frame_flags", words::FrameFlags::NAMED);
    structure("signal", words::Signal::FIELDS);
    structure("counts", words::Counts::FIELDS);
    structure("place", words::Place::FIELDS);
    structure("coalesce", words::Coalesce::FIELDS);
    structure("write", words::Write::FIELDS);
    structure("fence", words::Fence::FIELDS);
    structure("fetch", words::Fetch::FIELDS);
    structure("shape", words::Shape::FIELDS);
    structure("transmit", words::Transmit::FIELDS);
    structure("transfer", rom::Transfer::FIELDS);
    println!("endpackage");
}
