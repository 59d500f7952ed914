//! A manager has no terminal, so what it would log as a warning is kept for its clients to log.

use std::sync::Mutex;

use log::{Level, Log, Metadata, Record};

use crate::lock;

static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));

struct Warnings(Mutex<Vec<String>>);

pub(super) fn start_keeping() {
    if log::set_logger(&WARNINGS).is_ok() {
        log::set_max_level(Level::Warn.to_level_filter());
    }
}

pub(super) fn take() -> Vec<String> {
    std::mem::take(&mut lock(&WARNINGS.0))
}

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= Level::Warn
    }

    fn log(&self, record: &Record) {
        lock(&self.0).push(record.args().to_string());
    }

    fn flush(&self) {}
}
