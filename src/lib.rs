//! A small, fast server that takes the place of Apache ZooKeeper.

mod protocol;
