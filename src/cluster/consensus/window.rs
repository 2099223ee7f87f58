//! Decides how much of a bulk transfer may be on its way at once.
//!
//! A transfer shares its link with heartbeats, which wait behind whatever has been sent before
//! them. A fixed window would either leave a long link idle or queue seconds of data on a narrow
//! one. So the window follows the delay, as TCP Vegas's does: it doubles in each round trip while
//! acknowledgements come promptly, and shrinks in proportion when they come late.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How much longer than the quickest one a round trip may take. The window reacts a round trip
/// late, so the queue can briefly reach twice this and a round trip.
const TARGET_DELAY: Duration = Duration::from_millis(100);

/// Bounds what the transfer holds in memory, at either end.
const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Window {
    /// One piece may always be on its way, however small this is.
    bytes: usize,
    in_flight: VecDeque<Piece>,
    quickest: Option<Duration>,
}

struct Piece {
    /// The offset or index that acknowledges it.
    end: u64,
    bytes: usize,
    sent_at: Instant,
    window_bytes: usize,
}

impl Window {
    pub fn has_room(&self, bytes: usize) -> bool {
        self.in_flight.is_empty() || self.in_flight_bytes() + bytes <= self.bytes
    }

    pub fn note_sent(&mut self, end: u64, bytes: usize, now: Instant) {
        self.bytes = self.bytes.max(bytes).min(MAX_BYTES);
        self.in_flight.push_back(Piece { end, bytes, sent_at: now, window_bytes: self.bytes });
    }

    /// The receiver has everything up to `position`.
    pub fn acknowledge(&mut self, position: u64, now: Instant) {
        // A window that the sender does not fill says nothing about the link, and must not grow.
        let largest = (2 * self.in_flight_bytes()).clamp(self.bytes, MAX_BYTES);
        while let Some(piece) = self.in_flight.pop_front_if(|piece| piece.end <= position) {
            let round_trip = now.saturating_duration_since(piece.sent_at);
            let quickest = self.quickest.map_or(round_trip, |it| it.min(round_trip));
            self.quickest = Some(quickest);
            let allowed = quickest + TARGET_DELAY;
            self.bytes = if round_trip <= allowed {
                largest.min(self.bytes + piece.bytes)
            } else {
                let fitting = piece.window_bytes as f64 * allowed.div_duration_f64(round_trip);
                self.bytes.min(fitting as usize)
            };
        }
    }

    fn in_flight_bytes(&self) -> usize {
        self.in_flight.iter().map(|piece| piece.bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_doubles_up_to_its_bound_and_shrinks_with_the_delay() {
        let (mut window, mut now, mut end) = (Window::default(), Instant::now(), 0);
        let pieces = [100, 100, 100, 100, 100, 100, 800, 100].map(|round_trip_ms| {
            let start = end;
            while window.has_room(1 << 20) {
                end += 1;
                window.note_sent(end, 1 << 20, now);
            }
            now += Duration::from_millis(round_trip_ms);
            window.acknowledge(end, now);
            end - start
        });
        assert_eq!(pieces, [1, 2, 4, 8, 16, 16, 16, 4]);
    }
}
