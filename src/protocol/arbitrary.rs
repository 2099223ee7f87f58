//! Seeded requests over a few paths, so that they often collide, and seeded damage to bytes.

use std::borrow::Cow;

use fastrand::Rng;

use super::*;

const PATHS: [&str; 9] = ["/", "/a", "/b", "/a/a", "/a/b", "/b/a", "/a/a/a", "/a/", "a"];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn path(rng: &mut Rng) -> Cow<'static, str> {
    pick(rng, &PATHS).into()
}

fn data(rng: &mut Rng) -> Option<&'static [u8]> {
    pick(rng, &[None, Some(b"".as_slice()), Some(b"one"), Some(b"two"), Some(&[7; 100])])
}

fn version(rng: &mut Rng) -> i32 {
    pick(rng, &[ANY_VERSION, ANY_VERSION, 0, 1])
}

fn acl(rng: &mut Rng) -> AclList<'static> {
    const LOCAL: &[u8] = b"\0\0\0\x01\0\0\0\x1f\0\0\0\x02ip\0\0\0\x0b127.0.0.0/8";
    pick(rng, &[AclList::OPEN, AclList::OPEN, AclList::from_encoded(LOCAL)])
}

fn create(rng: &mut Rng) -> Create<'static> {
    let flags = pick(rng, &[0, 0, 0, 0, 1, 1, 2, 3, 4, 5]);
    let opcode = match flags {
        4 => OpCode::CreateContainer,
        5 => OpCode::CreateTtl,
        _ => pick(rng, &[OpCode::Create, OpCode::Create2]),
    };
    let ttl_ms = (opcode == OpCode::CreateTtl).then_some(50);
    Create { opcode, path: path(rng), data: data(rng), acl: acl(rng), flags, ttl_ms }
}

fn op(rng: &mut Rng) -> Op<'static> {
    match rng.u8(..3) {
        0 => Op::Create(create(rng)),
        1 => Op::Delete { path: path(rng), version: version(rng) },
        _ => Op::SetData { path: path(rng), data: data(rng), version: version(rng) },
    }
}

/// A write that leaves the session open.
pub fn write(rng: &mut Rng) -> Write<'static> {
    match rng.u8(..10) {
        0 => Write::Multi((0..rng.u8(..4)).map(|_| op(rng)).collect()),
        1 => Write::Multi(vec![op(rng), Op::Check { path: path(rng), version: version(rng) }]),
        2 => Write::Single(Op::SetAcl { path: path(rng), acl: acl(rng), version: version(rng) }),
        _ => Write::Single(op(rng)),
    }
}

pub fn read(rng: &mut Rng) -> Read<'static> {
    let (path, watch) = (path(rng), rng.bool());
    let kind = pick(rng, &[WatchKind::Any, WatchKind::Data, WatchKind::Recursive]);
    let mode = pick(rng, &[AddWatchMode::Persistent, AddWatchMode::Recursive]);
    let get_children = |path, with_stat| Read::GetChildren { path, watch, with_stat };
    match rng.u8(..16) {
        0 => Read::Ping,
        1 => get_children(path, rng.bool()),
        2 => Read::GetAcl { path },
        3 => Read::GetAllChildrenNumber { path },
        4 => Read::GetEphemerals { prefix: path },
        5 => Read::Multi(vec![
            Read::GetData { path: path.clone(), watch },
            get_children(path, false),
        ]),
        6 => Read::WhoAmI,
        7 => Read::SetWatches(Box::new(SetWatches {
            data: vec![path.clone()],
            persistent: vec![path; rng.usize(..2)],
            ..SetWatches::default()
        })),
        8 => Read::AddWatch { path, mode },
        9 => Read::CheckWatches { path, kind },
        10 => Read::RemoveWatches { path, kind },
        11 | 12 => Read::Exists { path, watch },
        _ => Read::GetData { path, watch },
    }
}

/// A request that leaves the session and the connection open.
pub fn request(rng: &mut Rng) -> Request<'static> {
    match rng.u8(..40) {
        0 => Request::Sync { path: Some(path(rng)) },
        1 => Request::Auth { scheme: "digest", credentials: b"user:password" },
        2 => Request::Sasl { token: b"" },
        3 => Request::Write(Write::Reconfig { joining: "a", leaving: "", members: "", version: 1 }),
        4..22 => Request::Write(write(rng)),
        _ => Request::Read(read(rng)),
    }
}

/// Flips, overwrites, cuts or repeats a few of the bytes.
pub fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.u8(1..4) {
        if bytes.is_empty() {
            return;
        }
        let start = rng.usize(..bytes.len());
        let end = bytes.len().min(start + rng.usize(1..40));
        match rng.u8(..6) {
            0 | 1 => bytes[start] ^= 1 << rng.u8(..8),
            2 => {
                let edge = pick(rng, &[-1, -2, 0, 1, i32::MAX, i32::MIN]).to_be_bytes();
                bytes[start..].iter_mut().zip(edge).for_each(|(byte, new)| *byte = new);
            }
            3 => drop(bytes.drain(start..end)),
            4 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
            _ => bytes.truncate(start),
        }
    }
}

/// How many rounds a seeded test runs: `quick`, times `PADDOCK_FUZZ_SCALE` if that is set.
pub fn rounds(quick: u64) -> u64 {
    quick * std::env::var("PADDOCK_FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap())
}
