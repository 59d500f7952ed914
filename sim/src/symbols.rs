//! The names of the built-in firmware's functions.

use std::sync::LazyLock;

use object::read::elf::ElfFile32;
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind};

use crate::boot;

pub struct Symbol {
    pub address: u32,
    pub name: String,
}

/// The function that holds an address.
pub fn function_at(address: u32) -> &'static Symbol {
    static SYMBOLS: LazyLock<Vec<Symbol>> = LazyLock::new(read);
    &SYMBOLS[SYMBOLS.partition_point(|symbol| symbol.address <= address) - 1]
}

fn read() -> Vec<Symbol> {
    let elf = ElfFile32::<LittleEndian>::parse(boot::ELF).expect("the build embeds a valid ELF");
    let mut symbols = vec![Symbol { address: 0, name: "start".into() }];
    for symbol in elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
        let path = format!("{:#}", rustc_demangle::demangle(symbol.name().unwrap_or_default()));
        // A method's path repeats its type, which its module has named already.
        let parts = path.trim_start_matches("ferronic_firmware::").split("::");
        let modules = parts.clone().take_while(|part| !part.starts_with('<'));
        let method = parts.last().filter(|_| path.contains("::<") || path.starts_with('<'));
        let name = Vec::from_iter(modules.chain(method)).join("::");
        symbols.push(Symbol { address: symbol.address() as u32, name });
    }
    symbols.sort_by_key(|symbol| symbol.address);
    symbols
}
