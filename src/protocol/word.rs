//! Four-letter words: commands that take the place of a connection's first length prefix.

/// Every word that ZooKeeper has.
const WORDS: [&str; 18] = [
    "conf", "cons", "crst", "dirs", "dump", "envi", "gtmk", "hash", "isro", "mntr", "ruok", "srst",
    "srvr", "stat", "stmk", "wchc", "wchp", "wchs",
];

#[derive(Clone, Copy, Debug)]
pub struct Word(pub &'static str);

impl Word {
    pub fn parse(bytes: [u8; 4]) -> Option<Self> {
        WORDS.into_iter().find(|word| word.as_bytes() == bytes).map(Self)
    }
}
