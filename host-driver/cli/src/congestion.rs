//! `ferronic congestion`: the algorithms that `--cc` can choose on a card.
//!
//! It is not part of `info`, which only reads the BAR: firmware tells them in answer to a command.

use ferronic::{CongestionAlgorithm, CongestionParameter};
use serde_json::{Value, json};

use crate::flags::{self, CardFlags};
use crate::output;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    card: CardFlags,
}

pub fn run(Arguments { card }: Arguments) -> anyhow::Result<()> {
    let algorithms = flags::open(card.only_device()?)?.congestion_algorithms()?;
    for (number, CongestionAlgorithm { name, parameters, .. }) in algorithms.iter().enumerate() {
        if card.json {
            let parameters: Vec<_> = parameters.iter().map(to_json).collect();
            output::json(
                &json!({ "name": name, "default": number == 0, "parameters": parameters }),
            );
        } else {
            say!("{name}{}", if number == 0 { " (the default)" } else { "" });
            parameters.iter().for_each(|parameter| say!("  {parameter}"));
        }
    }
    Ok(())
}

fn to_json(CongestionParameter { name, range, default, .. }: &CongestionParameter) -> Value {
    json!({ "name": name, "min": range.start(), "max": range.end(), "default": default })
}
