//! A slab whose contents can be frozen cheaply while it goes on changing.

use std::collections::BTreeSet;
use std::ops::Index;
use std::sync::Arc;

/// One bit of a `u64` for each. Larger chunks would make freezing quicker and the first write to
/// each frozen chunk slower.
const CHUNK_SLOTS: usize = u64::BITS as usize;

type Chunk<T> = [Option<T>; CHUNK_SLOTS];

/// The values of a [`CowSlab`]. A clone shares its chunks and never changes.
#[derive(Clone)]
pub struct Slots<T>(Vec<Option<Arc<Chunk<T>>>>);

impl<T> Slots<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().flat_map(|chunk| chunk.iter().flatten())
    }
}

impl<T> Index<u32> for Slots<T> {
    type Output = T;

    #[inline]
    fn index(&self, key: u32) -> &T {
        let (chunk, slot) = locate(key);
        self.0[chunk].as_ref().and_then(|chunk| chunk[slot].as_ref()).expect("the key is in use")
    }
}

pub struct CowSlab<T> {
    slots: Slots<T>,
    /// For each chunk, the slots in use.
    occupied: Vec<u64>,
    /// Filled lowest first, so that the high chunks drain and are freed.
    chunks_with_room: BTreeSet<usize>,
}

impl<T: Clone> CowSlab<T> {
    pub fn new() -> Self {
        Self { slots: Slots(Vec::new()), occupied: Vec::new(), chunks_with_room: BTreeSet::new() }
    }

    pub fn slots(&self) -> &Slots<T> {
        &self.slots
    }

    pub fn insert(&mut self, value: T) -> u32 {
        let chunk = self.chunks_with_room.first().copied().unwrap_or_else(|| self.add_chunk());
        let slot = self.occupied[chunk].trailing_ones() as usize;
        self.occupied[chunk] |= 1 << slot;
        if self.occupied[chunk] == u64::MAX {
            self.chunks_with_room.remove(&chunk);
        }
        let values = self.slots.0[chunk].get_or_insert_with(|| Arc::new([const { None }; _]));
        Arc::make_mut(values)[slot] = Some(value);
        u32::try_from(chunk * CHUNK_SLOTS + slot).expect("memory runs out before keys do")
    }

    #[inline]
    pub fn get_mut(&mut self, key: u32) -> &mut T {
        self.slot_mut(key).as_mut().expect("the key is in use")
    }

    pub fn remove(&mut self, key: u32) -> T {
        let value = self.slot_mut(key).take().expect("the key is in use");
        let (chunk, slot) = locate(key);
        self.occupied[chunk] &= !(1 << slot);
        self.chunks_with_room.insert(chunk);
        if self.occupied[chunk] == 0 {
            self.slots.0[chunk] = None;
        }
        value
    }

    #[inline]
    fn slot_mut(&mut self, key: u32) -> &mut Option<T> {
        let (chunk, slot) = locate(key);
        &mut Arc::make_mut(self.slots.0[chunk].as_mut().expect("the key is in use"))[slot]
    }

    fn add_chunk(&mut self) -> usize {
        let chunk = self.occupied.len();
        self.occupied.push(0);
        self.slots.0.push(None);
        self.chunks_with_room.insert(chunk);
        chunk
    }
}

#[inline]
fn locate(key: u32) -> (usize, usize) {
    (key as usize / CHUNK_SLOTS, key as usize % CHUNK_SLOTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clone_of_the_slots_keeps_what_it_saw() {
        let mut slab = CowSlab::new();
        let keys: Vec<u32> = (0..200).map(|value| slab.insert(value)).collect();
        let frozen = slab.slots().clone();
        *slab.get_mut(keys[3]) = -3;
        assert_eq!(slab.remove(keys[100]), 100);
        assert_eq!(slab.insert(-100), keys[100]);
        assert!(frozen.iter().copied().eq(0..200));
        assert_eq!((slab.slots()[keys[3]], slab.slots()[keys[100]]), (-3, -100));
    }

    #[test]
    fn an_emptied_chunk_is_freed_and_used_again() {
        let mut slab = CowSlab::new();
        let keys: Vec<u32> = (0..200).map(|value| slab.insert(value)).collect();
        keys[1..].iter().for_each(|&key| _ = slab.remove(key));
        assert_eq!(slab.slots.0.iter().flatten().count(), 1);
        assert!((1..200).map(|value| slab.insert(value)).eq(1..200));
    }
}
