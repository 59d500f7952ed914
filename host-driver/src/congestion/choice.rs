//! A choice of congestion control as its user gives it, before any card has judged it.

use std::fmt;
use std::str::FromStr;

use ferronic_bindings::host::congestion::{MAX_PARAMETERS, NAME_BYTES};
use ferronic_bindings::wire::padded;

use crate::{Error, Result};

/// Room for the longest name, and for every parameter with the longest name and value.
const MAX_BYTES: usize = NAME_BYTES + MAX_PARAMETERS * (NAME_BYTES + ",=4294967295".len());
const FORM: &str = "give the congestion control as NAME[,KEY=VALUE...]";

/// A congestion control algorithm, and values for some of its parameters.
///
/// It is parsed from `NAME[,KEY=VALUE...]`, where letter case and spaces round the words do not
/// matter. Names and values are checked when a card is given the choice, since only its
/// [firmware](crate::Card::congestion_algorithms) knows them.
///
/// ```
/// let choice: ferronic::CongestionControl = "DCQCN, some_key = 7".parse()?;
/// assert_eq!(choice.with("other_key", 50)?.to_string(), "dcqcn,some_key=7,other_key=50");
/// # Ok::<(), ferronic::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CongestionControl {
    /// Padded with zeros. It is not a `String`, so that `ConnectOptions` can be `Copy`.
    text: [u8; MAX_BYTES],
}

impl CongestionControl {
    /// Adds a value for one more parameter.
    pub fn with(self, key: &str, value: u32) -> Result<Self> {
        format!("{self},{key}={value}").parse()
    }

    /// The algorithm's name.
    pub fn name(&self) -> &str {
        self.text().split(',').next().unwrap_or_default()
    }

    /// Each key with its value.
    pub(super) fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.text().split(',').filter_map(|setting| setting.split_once('='))
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.text).expect("it was made from a string").trim_end_matches('\0')
    }
}

impl FromStr for CongestionControl {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let refuse = |problem: &str| Error::Invalid(format!("{problem}; {FORM}"));
        let is_word = |word: &str| {
            let is_foreign = |c: char| c == '=' || c.is_whitespace() || c.is_control();
            !word.is_empty() && !word.contains(is_foreign)
        };
        let mut parts = given.split(',').map(str::trim);
        let mut text = match parts.next() {
            Some(name) if is_word(name) => name.to_owned(),
            _ => return Err(refuse(&format!("{given:?} does not start with an algorithm's name"))),
        };
        for part in parts.filter(|part| !part.is_empty()) {
            match part.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
                Some((key, value)) if is_word(key) && is_word(value) => {
                    text += &format!(",{key}={value}");
                }
                _ => return Err(refuse(&format!("{part:?} is not KEY=VALUE"))),
            }
        }
        let text = padded(text.to_ascii_lowercase().as_bytes());
        Ok(Self { text: text.ok_or_else(|| refuse("that is longer than any valid choice"))? })
    }
}

impl fmt::Display for CongestionControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.text())
    }
}

impl fmt::Debug for CongestionControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CongestionControl").field(&self.text()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_is_read_as_people_type_it() {
        for text in ["reno,a=1,b=2", " Reno , A = 1, b=2 ", "RENO,a=1,,b=2,"] {
            let choice: CongestionControl = text.parse().unwrap();
            assert_eq!((choice.name(), &*choice.to_string()), ("reno", "reno,a=1,b=2"));
        }
    }

    #[test]
    fn another_form_is_refused_with_the_right_one() {
        let long = "x".repeat(MAX_BYTES + 1);
        for text in ["", ",a=1", "a=1", "reno a=1", "reno,a", "reno,a=", "reno,=1", "r\0", &long] {
            let error = text.parse::<CongestionControl>().unwrap_err();
            assert!(error.to_string().ends_with(FORM), "{text}: {error}");
        }
    }
}
