//! `ferronic list`, `bind` and `unbind`: the machine's PCI cards, and which driver has them.

use std::ffi::CString;

use anyhow::Result;
use ferronic::Error;
use ferronic::vfio::{self, Address, PciCard};

use crate::flags::Usage;
use crate::output;

#[derive(clap::Args)]
pub struct ListArguments {
    /// Print results as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct BindArguments {
    #[command(flatten)]
    card: UnbindArguments,
    /// Let this user, given by name or number, use the card without root
    #[arg(long, value_name = "NAME", value_parser = user_id)]
    user: Option<u32>,
}

#[derive(clap::Args)]
pub struct UnbindArguments {
    /// The card's PCI address, such as 3b:00.0
    #[arg(value_name = "ADDR")]
    address: Address,
    /// Print results as JSON
    #[arg(long)]
    json: bool,
}

pub fn list(ListArguments { json }: ListArguments) -> Result<()> {
    let cards = vfio::list()?;
    if cards.is_empty() {
        log::info!("this machine has no ferronic card; `ferronic sim --dir DIR` simulates some");
    }
    cards.iter().for_each(|card| print(card, json));
    Ok(())
}

pub fn bind(BindArguments { card, user }: BindArguments) -> Result<()> {
    print(&vfio::bind(&card.address, user).map_err(as_usage)?, card.json);
    if user.is_some() {
        log::info!("DMA memory counts as locked, so that user may also need a higher `ulimit -l`");
    }
    Ok(())
}

pub fn unbind(UnbindArguments { address, json }: UnbindArguments) -> Result<()> {
    let card = vfio::unbind(&address).map_err(as_usage)?;
    if json {
        output::json(&card);
    } else {
        say!("{}", summary(&card));
    }
    Ok(())
}

fn print(card: &PciCard, json: bool) {
    match &card.obstacle {
        _ if json => output::json(card),
        Some(obstacle) => say!("{}\n  {obstacle}", summary(card)),
        None => say!("{}  ready", summary(card)),
    }
}

fn summary(card: &PciCard) -> String {
    let driver = card.driver.as_deref().unwrap_or("no driver");
    let group = card.iommu_group.map_or("no IOMMU".into(), |group| format!("IOMMU group {group}"));
    let link = card.link.as_ref().map_or(String::new(), |link| format!("  {link}"));
    format!("{}  {driver}  {group}{link}", card.device)
}

fn as_usage(error: Error) -> anyhow::Error {
    match error {
        Error::Invalid(problem) => Usage(problem).into(),
        error => error.into(),
    }
}

fn user_id(text: &str) -> Result<u32, String> {
    let name = CString::new(text).map_err(|error| error.to_string())?;
    // SAFETY: the name is a C string, and the entry is read before anything can look up another.
    let named = unsafe { libc::getpwnam(name.as_ptr()).as_ref() }.map(|user| user.pw_uid);
    // To `chown`, the highest number means "leave it".
    let numbered = || text.parse().ok().filter(|&id| id != u32::MAX);
    named.or_else(numbered).ok_or_else(|| "this machine has no such user".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_a_name_or_a_number() {
        assert_eq!((user_id("root"), user_id("1234")), (Ok(0), Ok(1234)));
        assert!(["", "no such user", "-1", "4294967295"].iter().all(|text| user_id(text).is_err()));
    }
}
