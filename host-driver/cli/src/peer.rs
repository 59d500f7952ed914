//! A peer's address on the command line, as people type it.

use std::ffi::OsString;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use crate::flags::{CardAddress, Usage};

const EXAMPLE: &str = "give the IPv4 address of one host, such as 192.0.2.2";

/// Reads the address of a command whose port is `--port`.
pub fn host(text: &str) -> Result<Ipv4Addr, String> {
    match host_and_port(text)? {
        (ip, None) => Ok(ip),
        (ip, Some(port)) => Err(format!("give only {ip} here, and the port as --port {port}")),
    }
}

/// Reads `IP` or `IP:PORT`. `IP` may have a prefix, as in `--ip`, or start with `ip:`, as in a path
/// of Linux's RTRS.
pub fn host_and_port(text: &str) -> Result<(Ipv4Addr, Option<u16>), String> {
    let text = text.trim();
    let text = text.strip_prefix("ip:").unwrap_or(text);
    if text.is_empty() {
        return Err(format!("an address is missing; {EXAMPLE}"));
    }
    if text.contains(char::is_whitespace) {
        return Err("an address has no spaces; put a comma between several".into());
    }
    let (host, port) = text.split_once(':').map_or((text, None), |(host, port)| (host, Some(port)));
    let network = host.parse::<Ipv4Net>().or_else(|_| host.parse::<Ipv4Addr>().map(Ipv4Net::from));
    let network = network.map_err(|_| EXAMPLE)?;
    let ip = network.addr();
    let kind = match ip {
        Ipv4Addr::UNSPECIFIED => Some("the unspecified address"),
        _ if ip.is_broadcast() || is_broadcast_of(network, ip) => Some("a broadcast address"),
        _ if ip.is_multicast() => Some("a multicast address"),
        _ if ip.is_loopback() => Some("a loopback address, and a card reaches itself at its --ip"),
        _ => None,
    };
    if let Some(kind) = kind {
        return Err(format!("{ip} is {kind}; {EXAMPLE}"));
    }
    match port.map(str::parse) {
        None => Ok((ip, None)),
        Some(Ok(port @ 1..)) => Ok((ip, Some(port))),
        Some(_) => Err("a port is a number from 1 to 65535".into()),
    }
}

/// Refuses a peer that is the broadcast address of the network on which a card was said to be.
pub fn check_on_network(peer: Ipv4Addr, card: &CardAddress) -> Result<(), Usage> {
    if card.has_prefix && is_broadcast_of(**card, peer) {
        return Err(Usage(format!("{peer} is the broadcast address of --ip {card}; {EXAMPLE}")));
    }
    Ok(())
}

/// Networks of one or two addresses have no broadcast address.
fn is_broadcast_of(network: Ipv4Net, ip: Ipv4Addr) -> bool {
    network.prefix_len() < 31 && ip == network.broadcast()
}

/// Puts `--server a, b` back together, which the shell has split at the space.
pub fn rejoin_servers(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let words: Vec<_> = words.into_iter().collect();
    // The words of `exec` belong to another program.
    let command = words.iter().skip(1).find(|word| !word.as_encoded_bytes().starts_with(b"-"));
    if !command.is_some_and(|command| ["put", "get", "nbd"].iter().any(|ours| command == ours)) {
        return words;
    }
    let (mut joined, mut in_list) = (Vec::<OsString>::new(), false);
    for word in words {
        let text = word.to_string_lossy();
        match joined.last_mut() {
            Some(list) if in_list && continues(&list.to_string_lossy(), &text) => list.push(word),
            last => {
                in_list =
                    last.is_some_and(|last| last == "--server") || text.starts_with("--server=");
                joined.push(word);
            }
        }
    }
    joined
}

/// Whether `word` is more of a list of addresses, and neither a flag nor the command's file.
fn continues(list: &str, word: &str) -> bool {
    let address = word.strip_prefix(',').unwrap_or(word);
    let address = address.strip_prefix("ip:").unwrap_or(address);
    let is_address =
        address.split([',', ':', '/']).next().is_some_and(|ip| ip.parse::<Ipv4Addr>().is_ok());
    word == "," || is_address && (list.ends_with(',') || word.starts_with(','))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_read_as_people_type_it() {
        let ip = Ipv4Addr::new(192, 0, 2, 2);
        for text in ["192.0.2.2", " 192.0.2.2 ", "ip:192.0.2.2", "192.0.2.2/24", "192.0.2.2/32"] {
            assert_eq!(host(text), Ok(ip), "{text}");
            assert_eq!(host_and_port(&format!("{}:7", text.trim())), Ok((ip, Some(7))), "{text}");
        }
        assert_eq!(host("192.0.2.255/31"), Ok([192, 0, 2, 255].into()));
        assert!(host("192.0.2.2:99").unwrap_err().ends_with("--port 99"));
        for text in ["", "::1", "server", "192.0.2", "192.0.2.2:0", "192.0.2.2:", "192.0.2.255/24"]
        {
            assert!(host_and_port(text).is_err(), "{text}");
        }
    }

    #[test]
    fn only_a_list_of_servers_is_rejoined() {
        let rejoin = |line: &str| {
            let words = rejoin_servers(line.split(' ').map(OsString::from));
            words.join(" ".as_ref()).into_string().unwrap()
        };
        for split in ["1.1.1.1, ip:2.2.2.2", "1.1.1.1 ,ip:2.2.2.2", "1.1.1.1 , ip:2.2.2.2"] {
            for flag in ["--server ", "--server="] {
                let whole = format!("f -v put {flag}1.1.1.1,ip:2.2.2.2 3.3.3.3");
                assert_eq!(rejoin(&format!("f -v put {flag}{split} 3.3.3.3")), whole);
            }
        }
        for line in [
            "f put --server 1.1.1.1, ./file",
            "f put --server 1.1.1.1, --name x",
            "f get --name 1.1.1.1, 2.2.2.2",
            "f exec put --server 1.1.1.1, 2.2.2.2",
        ] {
            assert_eq!(rejoin(line), line);
        }
    }
}
