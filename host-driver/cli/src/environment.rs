//! `FERRONIC_DEVICE` and `FERRONIC_IP`, which stand in for a `--device` and an `--ip` that are left out.

use std::env;
use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};

pub const DEVICE: &str = "FERRONIC_DEVICE";
pub const IP: &str = "FERRONIC_IP";

/// Parses the program's arguments, with the defaults of its environment.
pub fn parse(command: Command, arguments: &[OsString]) -> ArgMatches {
    let [device, ip] = [DEVICE, IP].map(|name| env::var_os(name).filter(|value| !value.is_empty()));
    let command = with_default(command, "device", device.clone());
    // The address is that card's, and must not be given to another.
    let is_other_card = device.is_some_and(|device| {
        let first_look = command.clone().ignore_errors(true).try_get_matches_from(arguments);
        first_look.is_ok_and(|matches| names_another(&matches, &device))
    });
    with_default(command, "ip", ip.filter(|_| !is_other_card)).get_matches_from(arguments)
}

/// `bench` gets none: without a card, it simulates its own.
fn with_default(command: Command, flag: &str, value: Option<OsString>) -> Command {
    let Some(value) = value.filter(|_| command.get_name() != "bench") else { return command };
    let command = command.mut_args(|arg| {
        if arg.get_long() == Some(flag) { arg.default_value(value.clone()) } else { arg }
    });
    command.mut_subcommands(|inner| with_default(inner, flag, Some(value.clone())))
}

fn names_another(matches: &ArgMatches, device: &OsString) -> bool {
    match (matches.subcommand(), matches.try_get_raw("device")) {
        (Some((_, inner)), _) => names_another(inner, device),
        (None, Ok(Some(given))) => {
            matches.value_source("device") == Some(ValueSource::CommandLine) && !given.eq([device])
        }
        (None, _) => false,
    }
}
