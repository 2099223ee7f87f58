//! Decides whether a reply is the right one.

use std::io::Read;

use flate2::read::GzDecoder;

use super::fleet::Call;
use super::reply::Reply;
use crate::eureka::wire::decode_listing;

/// The most that a listing may take after decompression.
const MAX_LISTING_BYTES: u64 = 16 << 30;

pub struct Checker {
    /// What the names of the run's applications start with, in upper case as Eureka lists them.
    pub app_prefix: String,
    instances: u32,
    /// The last listing, as it came. Decoding costs far more than serving, so a repeat is only
    /// compared with this.
    listing: Option<Vec<u8>>,
    /// Whether a listing has shown all the instances. From then on, every listing must.
    pub has_seen_all: bool,
}

impl Checker {
    pub fn new(app_prefix: String, instances: u32) -> Self {
        Self { app_prefix, instances, listing: None, has_seen_all: false }
    }

    pub fn listing_bytes(&self) -> usize {
        self.listing.as_ref().map_or(0, Vec::len)
    }

    pub fn check(&mut self, call: Call, reply: &Reply) -> Result<(), String> {
        match (call, reply.head.status) {
            (Call::Register(_), 204) | (Call::Heartbeat(_), 200) => Ok(()),
            // After a failure, a registration that was sent may never have happened.
            (Call::Cancel(_), 200 | 404) => Ok(()),
            (Call::Delta | Call::Full, 200) if self.listing.as_deref() == Some(reply.body) => {
                Ok(())
            }
            (Call::Delta | Call::Full, 200) => self.check_listing(call, reply),
            (_, status) => Err(format!("the reply has status {status}")),
        }
    }

    fn check_listing(&mut self, call: Call, reply: &Reply) -> Result<(), String> {
        let mut inflated = Vec::new();
        if reply.head.is_gzip {
            let mut decoder = GzDecoder::new(reply.body).take(MAX_LISTING_BYTES);
            decoder.read_to_end(&mut inflated).map_err(|error| format!("bad gzip: {error}"))?;
        }
        let listing = decode_listing(if reply.head.is_gzip { &inflated } else { reply.body })?;
        let prefix = &self.app_prefix;
        let own = listing.instances.iter().filter(|found| found.app.starts_with(prefix)).count();
        // A delta forgets the instances in time, but its hash goes on counting them.
        let shown = if call == Call::Delta && (own > 0 || self.has_seen_all) {
            count_up(&listing.hash_code).min(self.instances as usize)
        } else {
            own
        };
        if shown == self.instances as usize {
            self.has_seen_all = true;
        } else if self.has_seen_all {
            return Err(format!("the listing shows {shown} of {} instances", self.instances));
        }
        self.listing = Some(reply.body.to_vec());
        Ok(())
    }
}

/// How many instances a hash code such as `DOWN_1_UP_7_` counts as up. `UP` sorts last.
fn count_up(hash_code: &str) -> usize {
    let count = hash_code.rsplit_once("UP_").map(|(_, count)| count.trim_end_matches('_'));
    count.and_then(|count| count.parse().ok()).unwrap_or(0)
}
