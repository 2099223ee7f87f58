//! The time as a value. A loop reads it once a turn and passes it on, so tests can supply their
//! own.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

#[derive(Clone, Copy)]
pub struct Now {
    /// For timeouts.
    pub instant: Instant,
    /// For the times that records carry.
    pub wall_ms: i64,
}

impl Now {
    pub fn read() -> Self {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { instant: Instant::now(), wall_ms: since_1970.as_millis() as i64 }
    }
}
