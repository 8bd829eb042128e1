//! The server's log, kept for each test. A test and its server share one thread.

use std::cell::RefCell;
use std::sync::Once;

use tracing_subscriber::filter::dynamic_filter_fn;
use tracing_subscriber::prelude::*;

thread_local!(static LINES: RefCell<Option<Vec<u8>>> = const { RefCell::new(None) });

struct Sink;

impl std::io::Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LINES.with_borrow_mut(|lines| lines.iter_mut().for_each(|lines| lines.extend(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Starts an empty log for this thread.
pub fn capture() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let wanted =
            dynamic_filter_fn(|line, _| line.target().starts_with("azscale") && LINES.with_borrow(Option::is_some));
        let lines = tracing_subscriber::fmt::layer().with_writer(|| Sink).with_ansi(false).without_time();
        tracing_subscriber::registry().with(lines.with_filter(wanted)).init();
    });
    LINES.set(Some(Vec::new()));
}

pub fn text() -> String {
    LINES.with_borrow(|lines| String::from_utf8_lossy(lines.as_deref().unwrap_or_default()).into_owned())
}

pub fn lines_with(part: &str) -> Vec<String> {
    text().lines().filter(|line| line.contains(part)).map(str::to_owned).collect()
}
