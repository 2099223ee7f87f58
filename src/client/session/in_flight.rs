//! The calls that wait for a reply, in the order in which they were sent.

use std::collections::{BTreeMap, VecDeque};

use super::{Call, Effect, Watch};
use crate::protocol::WatchKind;

#[derive(Default)]
pub struct InFlight {
    calls: VecDeque<(i32, Call)>,
    /// How many of the first `counted` calls set each kind of watch, by path. Counting is put off
    /// until a removal asks, so other calls pay nothing and many removals share one pass.
    watches: BTreeMap<String, [usize; Watch::ALL.len()]>,
    counted: usize,
}

impl InFlight {
    pub fn push(&mut self, xid: i32, call: Call) {
        self.calls.push_back((xid, call));
    }

    /// Removes the oldest call, if it has this xid. Servers answer in order, so it must.
    pub fn pop(&mut self, xid: i32) -> Option<Call> {
        let (_, call) = self.calls.pop_front_if(|(expected, _)| *expected == xid)?;
        if self.counted > 0 {
            self.counted -= 1;
            if let Effect::Watch(watch, path, _) = &call.effect
                && let Some(counts) = self.watches.get_mut(path)
            {
                counts[*watch as usize] -= 1;
                if counts.iter().all(|&count| count == 0) {
                    self.watches.remove(path);
                }
            }
        }
        Some(call)
    }

    /// Whether any call sets a watch of this kind on `path`.
    pub fn sets_watch(&mut self, path: &str, kind: WatchKind) -> bool {
        for (_, call) in self.calls.range(self.counted..) {
            if let Effect::Watch(watch, path, _) = &call.effect {
                self.watches.entry(path.clone()).or_default()[*watch as usize] += 1;
            }
        }
        self.counted = self.calls.len();
        self.watches.get(path).is_some_and(|counts| {
            Watch::ALL.iter().zip(counts).any(|(watch, &count)| watch.is_of(kind) && count > 0)
        })
    }

    pub fn shrink_to_fit(&mut self) {
        self.calls.shrink_to_fit();
    }

    pub fn into_calls(self) -> impl Iterator<Item = Call> {
        self.calls.into_iter().map(|(_, call)| call)
    }
}
