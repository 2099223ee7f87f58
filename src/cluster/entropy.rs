//! Unpredictable values from one seed, so that a simulation can repeat them.

pub struct Entropy {
    seed: [u8; 32],
    drawn: u64,
}

impl Entropy {
    pub fn new(seed: [u8; 32]) -> Self {
        Self { seed, drawn: 0 }
    }

    pub fn bytes(&mut self) -> [u8; 32] {
        self.drawn += 1;
        hmac_sha256::HMAC::mac(self.drawn.to_be_bytes(), self.seed)
    }

    /// A random number above zero.
    pub fn id(&mut self) -> i64 {
        let bytes = self.bytes();
        (i64::from_be_bytes(std::array::from_fn(|index| bytes[index])) & i64::MAX).max(1)
    }
}
