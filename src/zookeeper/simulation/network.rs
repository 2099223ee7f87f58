//! TCP as a program sees it: bytes come in order, late, or from some point on not at all.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;

use fastrand::Rng;

use super::Time;
use crate::net::ConnectionId;

pub fn host_name(id: usize) -> String {
    format!("member-{id}.invalid")
}

pub fn host_address(id: usize) -> IpAddr {
    [192, 0, 2, id as u8].into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    PeerPort(usize),
    ClientPort(usize),
    Client(usize),
}

#[derive(Clone)]
pub enum Packet {
    /// A new connection, which comes from this place.
    Open(Place),
    Frames(Vec<u8>),
    Reset,
}

/// The side of a connection that is at `place`.
struct End {
    place: Place,
    is_open: bool,
    incoming: VecDeque<(Time, Packet)>,
    /// When a narrow link will have carried all that this end has sent, in microseconds.
    busy_until_us: u64,
}

#[derive(Default)]
pub struct Network {
    /// Each connection's generation and its two ends, the dialler's first. Indexes are reused.
    wires: Vec<(u32, [End; 2])>,
    /// Pairs of hosts between which nothing moves until it heals.
    cuts: BTreeSet<(usize, usize)>,
    pub max_delay: Time,
    pub distant: Option<DistantHost>,
}

/// A host whose links to the other members are long and narrow.
#[derive(Clone, Copy)]
pub struct DistantHost {
    pub id: usize,
    /// Each way.
    pub delay: Time,
    pub bytes_per_ms: u64,
}

/// The id of the connection at one end of a wire.
fn id(index: usize, side: usize, generation: u32) -> ConnectionId {
    ConnectionId { slot: (index * 2 + side) as u32, generation }
}

impl Network {
    pub fn dial(&mut self, from: Place, to: Place, now: Time, rng: &mut Rng) -> ConnectionId {
        let end =
            |place, is_open| End { place, is_open, incoming: VecDeque::new(), busy_until_us: 0 };
        let is_unused = |end: &End| {
            !end.is_open && end.incoming.iter().all(|(_, p)| !matches!(p, Packet::Open(_)))
        };
        let free = self.wires.iter().position(|(_, ends)| ends.iter().all(is_unused));
        let wire =
            (free.map_or(0, |index| self.wires[index].0 + 1), [end(from, true), end(to, false)]);
        let dialler = id(free.unwrap_or(self.wires.len()), 0, wire.0);
        match free {
            Some(index) => self.wires[index] = wire,
            None => self.wires.push(wire),
        }
        self.send(dialler, Packet::Open(from), now, rng);
        dialler
    }

    pub fn send(&mut self, from: ConnectionId, packet: Packet, now: Time, rng: &mut Rng) {
        // Now and then as late as a retransmission.
        let delay = rng.u64(..=self.max_delay) * if rng.u8(..) == 0 { 20 } else { 1 };
        let (generation, ends) = &mut self.wires[from.slot as usize / 2];
        let side = from.slot as usize % 2;
        if *generation == from.generation && ends[side].is_open {
            ends[side].is_open = !matches!(packet, Packet::Reset);
            let is_on_link =
                |it: &DistantHost| ends.iter().any(|end| end.place == Place::PeerPort(it.id));
            let mut due = now + 1 + delay;
            if let (Some(link), Packet::Frames(bytes)) = (self.distant.filter(is_on_link), &packet)
            {
                let busy_until_us = &mut ends[side].busy_until_us;
                *busy_until_us = (*busy_until_us).max(now * 1_000)
                    + bytes.len() as u64 * 1_000 / link.bytes_per_ms;
                due = due.max(*busy_until_us / 1_000 + link.delay);
            }
            ends[1 - side].incoming.push_back((due, packet));
        }
    }

    /// Takes the packets that have arrived at the places for which `is_here` holds.
    pub fn receive(
        &mut self,
        is_here: impl Fn(Place) -> bool,
        now: Time,
    ) -> Vec<(ConnectionId, Place, Packet)> {
        let mut arrived = Vec::new();
        for (index, (generation, ends)) in self.wires.iter_mut().enumerate() {
            let places = [ends[0].place, ends[1].place];
            for (side, end) in ends.iter_mut().enumerate() {
                if end.incoming.is_empty() || !is_here(end.place) || is_cut(&self.cuts, places) {
                    continue;
                }
                while let Some((_, packet)) = end.incoming.pop_front_if(|(due, _)| *due <= now) {
                    let is_heard = end.is_open || matches!(packet, Packet::Open(_));
                    end.is_open = is_heard && !matches!(packet, Packet::Reset);
                    if is_heard {
                        arrived.push((id(index, side, *generation), end.place, packet));
                    }
                }
            }
        }
        arrived
    }

    /// Each connection that is open at `place`, and where it leads.
    pub fn connections_at(&self, place: Place) -> Vec<(ConnectionId, Place)> {
        let wires = self.wires.iter().enumerate();
        let ends = wires.flat_map(|(index, (generation, ends))| {
            let open = (0..2).filter(move |&side| ends[side].is_open && ends[side].place == place);
            open.map(move |side| (id(index, side, *generation), ends[1 - side].place))
        });
        ends.collect()
    }

    /// Breaks a connection. Some bytes in flight still arrive, and each end hears in its own time.
    pub fn break_wire(&mut self, connection: ConnectionId, now: Time, rng: &mut Rng) {
        for end in &mut self.wires[connection.slot as usize / 2].1 {
            end.incoming.truncate(rng.usize(..=end.incoming.len()));
            end.incoming.push_back((now + rng.u64(..30), Packet::Reset));
        }
    }

    /// What is on its way to a peer port.
    pub fn in_flight(&mut self) -> impl Iterator<Item = &mut Vec<u8>> {
        let ends = self.wires.iter_mut().flat_map(|(_, ends)| ends);
        let incoming = ends
            .filter(|end| matches!(end.place, Place::PeerPort(_)))
            .flat_map(|end| &mut end.incoming);
        incoming.filter_map(|(_, packet)| match packet {
            Packet::Frames(frames) => Some(frames),
            _ => None,
        })
    }

    /// How long a packet that is sent now would queue on the busiest narrow link.
    pub fn longest_wait(&self, now: Time) -> Time {
        let ends = self.wires.iter().flat_map(|(_, ends)| ends);
        ends.map(|end| (end.busy_until_us / 1_000).saturating_sub(now)).max().unwrap_or(0)
    }

    pub fn cut(&mut self, a: usize, b: usize) {
        self.cuts.extend([(a, b), (b, a)]);
    }

    pub fn heal_cut(&mut self, a: usize, b: usize) {
        self.cuts.retain(|&cut| cut != (a, b) && cut != (b, a));
    }

    pub fn heal(&mut self) {
        self.cuts.clear();
    }
}

fn is_cut(cuts: &BTreeSet<(usize, usize)>, places: [Place; 2]) -> bool {
    matches!(places, [Place::PeerPort(a), Place::PeerPort(b)] if cuts.contains(&(a, b)))
}
