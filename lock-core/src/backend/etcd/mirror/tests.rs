//! A model of etcd, whose watch and replies reach the mirror as late as a test likes.

use std::collections::{BTreeMap, VecDeque};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const NAME: &str = "a";

/// A key's suffix, create revision and revision of change.
type Event = (u16, Option<i64>, i64);

fn name() -> Name {
    Name::new(NAME).unwrap()
}

/// An entry's grant is its create revision.
fn grant(created: i64) -> GrantId {
    (created as u128).into()
}

fn changes<'a>(events: &[Event], suffixes: &'a [[u8; 2]]) -> Vec<Change<'a>> {
    let change = |(&(_, created, revision), suffix): (&Event, &'a [u8; 2])| Change {
        name: NAME.as_bytes(),
        suffix,
        revision,
        created,
    };
    events.iter().zip(suffixes).map(change).collect()
}

fn suffixes(events: &[Event]) -> Vec<[u8; 2]> {
    events.iter().map(|event| event.0.to_be_bytes()).collect()
}

#[derive(Clone, Copy)]
struct Stored {
    suffix: u16,
    modified: i64,
}

enum Answer {
    Joined(Waiter),
    Checked { created: i64, as_of: i64, offset: i64, keys: Vec<Event> },
}

#[derive(Default)]
struct World {
    mirror: Mirror,
    revision: i64,
    offset: i64,
    /// By create revision.
    keys: BTreeMap<i64, Stored>,
    /// The watch's id, and its start until the mirror has been told.
    watch: (i64, Option<i64>),
    unsent: VecDeque<Vec<Event>>,
    /// For each entry that has been first: the offset at that time.
    first_under: BTreeMap<i64, i64>,
    /// A name has one op in flight.
    answer: Option<Answer>,
    waiting: Vec<i64>,
    pushed: Vec<i64>,
    woken: bool,
    checks: usize,
}

impl World {
    fn commit(&mut self, events: Vec<Event>) {
        self.unsent.push_back(events);
        if let Some(first) = self.keys.keys().next() {
            self.first_under.entry(*first).or_insert(self.offset);
        }
    }

    /// Another client's join. Suffixes are reused.
    fn put(&mut self) -> i64 {
        self.revision += 1;
        let taken: std::collections::HashSet<_> = self.keys.values().map(|k| k.suffix).collect();
        let suffix = (0..).find(|suffix| !taken.contains(suffix)).unwrap();
        let created = self.revision;
        self.keys.insert(created, Stored { suffix, modified: created });
        self.commit(vec![(suffix, Some(created), created)]);
        created
    }

    fn delete(&mut self, entries: &[i64]) {
        self.revision += 1;
        let gone = entries.iter().filter_map(|created| self.keys.remove(created));
        let events = gone.map(|key| (key.suffix, None, self.revision)).collect();
        self.commit(events);
    }

    /// As in the release, a holder that has been rewritten is not rewritten again.
    fn raise(&mut self) {
        (self.revision, self.offset) = (self.revision + 2, self.offset + 1000);
        if let Some((&created, holder)) = self.keys.iter_mut().next()
            && holder.modified == created
        {
            holder.modified = self.revision;
            self.unsent.push_back(vec![(holder.suffix, Some(created), self.revision)]);
        }
    }

    fn join(&mut self) -> i64 {
        let (joined_behind, created) = (self.keys.len(), self.put());
        self.answer = (joined_behind > 0).then(|| {
            Answer::Joined(Waiter {
                name: name(),
                grant: grant(created),
                suffix: self.keys[&created].suffix.to_be_bytes().into(),
                created,
                joined_behind,
                offset: Some(self.offset),
                as_of: created,
            })
        });
        created
    }

    /// Sends the oldest waiter's check.
    fn check(&mut self) {
        let Some(&created) = self.waiting.first() else { return };
        (self.woken, self.checks) = (false, self.checks + 1);
        self.mirror.ask(&name(), grant(created));
        let keys = self.keys.iter().map(|(at, key)| (key.suffix, Some(*at), key.modified));
        let (as_of, offset, keys) = (self.revision, self.offset, keys.collect());
        self.answer = Some(Answer::Checked { created, as_of, offset, keys });
    }

    fn reply(&mut self) {
        match self.answer.take() {
            None => return,
            Some(Answer::Joined(waiter)) => {
                self.waiting.push(waiter.created);
                self.mirror.add(waiter);
            }
            Some(Answer::Checked { created, as_of, offset, keys }) => {
                let place = keys.iter().position(|key| key.1 == Some(created));
                let suffixes = suffixes(&keys);
                let listing = Listing { as_of, offset, keys: changes(&keys, &suffixes) };
                if let Some(place) = place {
                    self.mirror.checked(&name(), grant(created), &listing, place > 0);
                }
                if place.is_none_or(|place| place == 0) {
                    self.mirror.remove(&name(), grant(created));
                    self.waiting.retain(|waiter| *waiter != created);
                }
            }
        }
        let turn = self.mirror.turn(&name());
        self.judge(turn);
    }

    /// A reconnect, a compaction or a change of reach: what was unsent is lost.
    fn rewatch(&mut self, reach: Reach) {
        self.mirror.close_all_but(&[]);
        self.unsent.clear();
        self.watch = (self.mirror.open(&reach).unwrap(), Some(self.revision));
    }

    fn deliver(&mut self, revisions: usize) {
        if let Some(since) = self.watch.1.take() {
            let turns = self.mirror.begin(self.watch.0, since);
            self.judge(turns);
        }
        let revisions = revisions.min(self.unsent.len());
        let events: Vec<_> = self.unsent.drain(..revisions).flatten().collect();
        // The second time must change nothing.
        for _ in 0..2 {
            let turns = self.mirror.observe(self.watch.0, changes(&events, &suffixes(&events)));
            self.judge(turns.unwrap());
        }
    }

    fn judge(&mut self, turns: impl IntoIterator<Item = Turn>) {
        for turn in turns {
            let Turn::Granted { created, number, .. } = turn else {
                self.woken = true;
                continue;
            };
            let offset = self.first_under.get(&created).expect("granted before its turn");
            assert!(number >= created + offset, "granted a number from before a raise");
            assert!(self.waiting.contains(&created), "granted twice");
            self.waiting.retain(|waiter| *waiter != created);
            self.pushed.push(created);
        }
    }

    /// Runs until nothing is in flight. No one polls.
    fn settle(&mut self) {
        for _ in 0..100 {
            self.reply();
            self.deliver(usize::MAX);
            if !std::mem::take(&mut self.woken) {
                return;
            }
            self.check();
        }
        panic!("the checks never end");
    }

    fn watched(reach: Reach) -> Self {
        let mut world = Self::default();
        world.rewatch(reach);
        world
    }

    fn release_holder(&mut self) {
        let holder: Vec<_> = self.keys.keys().take(1).copied().collect();
        self.delete(&holder);
    }
}

#[test]
fn a_waiter_behind_keys_that_the_watch_saw_is_granted_without_a_check() {
    let mut world = World::watched(Reach::Namespace);
    let (first, second, own) = (world.put(), world.put(), world.join());
    let later = world.put();
    world.delete(&[second, later]);
    world.settle();
    assert!(world.pushed.is_empty());
    world.delete(&[first]);
    world.settle();
    assert_eq!((&world.pushed[..], world.checks), (&[own][..], 0));
    world.delete(&[own]);
    world.settle();
    assert!(world.mirror.queues.is_empty());
}

#[test]
fn one_check_serves_a_thousand_waiters_from_before_the_watch() {
    let mut world = World::default();
    world.put();
    for _ in 0..1000 {
        world.join();
        world.reply();
    }
    world.rewatch(Reach::Queue(name()));
    for _ in 0..=1000 {
        world.settle();
        world.release_holder();
    }
    assert_eq!((world.pushed.len(), world.checks), (1000, 1));
}

#[test]
fn a_holder_that_was_rewritten_before_the_watch_still_warns_of_a_raise() {
    let mut world = World::default();
    world.put();
    world.raise();
    world.rewatch(Reach::Namespace);
    world.join();
    world.settle();
    world.raise();
    world.release_holder();
    world.settle();
    assert!(world.pushed.is_empty() && world.waiting.is_empty());
}

#[test]
fn an_unknown_holder_that_leaves_during_a_check_warns_of_a_raise() {
    let mut world = World::default();
    world.put();
    world.raise();
    world.rewatch(Reach::Namespace);
    world.join();
    world.reply();
    world.check();
    world.raise();
    world.release_holder();
    world.deliver(usize::MAX);
    world.settle();
    assert!(world.pushed.is_empty() && world.waiting.is_empty());
}

#[test]
fn a_deletion_that_the_watch_skipped_is_noticed() {
    let mut world = World::watched(Reach::Namespace);
    let (hidden, holder, own) = (world.put(), world.put(), world.join());
    world.settle();
    world.delete(&[hidden]);
    world.unsent.clear();
    world.check();
    world.delete(&[holder]);
    world.settle();
    assert_eq!(world.pushed, [own]);

    let reborn = [(world.keys[&own].suffix, Some(99), 99)];
    assert_eq!(world.mirror.observe(world.watch.0, changes(&reborn, &suffixes(&reborn))), None);
}

#[test]
fn only_a_watch_that_was_there_says_whether_anyone_has_joined_since() {
    let mut world = World::default();
    let (holder, waiter) = (world.put(), world.put());
    world.rewatch(Reach::Namespace);
    world.settle();
    assert_eq!(world.mirror.has_key_born_after(&name(), holder), None);
    assert_eq!(world.mirror.has_key_born_after(&name(), waiter), Some(false));
    world.put();
    world.settle();
    assert_eq!(world.mirror.has_key_born_after(&name(), waiter), Some(true));
}

#[test]
fn in_any_order_of_events_no_grant_is_early_and_none_is_missed() {
    let mut pushed = 0;
    for seed in 0..3000 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut world = World::watched(Reach::Queue(name()));
        for _ in 0..80 {
            let idle = world.answer.is_none();
            match random.random_range(0..24) {
                0..3 => drop(world.put()),
                3..7 if idle => drop(world.join()),
                7..10 => world.release_holder(),
                10 => {
                    let some = world.keys.keys().copied().filter(|_| random.random_bool(0.5));
                    world.delete(&some.collect::<Vec<_>>());
                }
                11 if seed % 2 == 0 => world.raise(),
                12 if random.random_bool(0.5) => world.rewatch(Reach::Namespace),
                12 => world.rewatch(Reach::Queue(name())),
                13 if idle => world.check(),
                14..17 if idle && world.woken => world.check(),
                14..19 => world.reply(),
                _ => world.deliver(random.random_range(0..4)),
            }
        }
        while !world.keys.is_empty() {
            world.settle();
            let first = world.keys.keys().next().unwrap();
            assert!(!world.waiting.contains(first), "seed {seed}: a turn was missed");
            world.release_holder();
        }
        pushed += world.pushed.len();
    }
    assert!(pushed > 3000, "only {pushed} grants were pushed");
}
