//! The open connections, and which of them must go so that nobody can lock a scraper out.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use tokio::{sync::Notify, time::Instant};

/// The most that the responses of clients who do not read may hold.
const MAX_UNREAD_BYTES: usize = 32 << 20;

struct Entry {
    evict: Arc<Notify>,
    /// Whether it has been given something that it asked for.
    is_proven: bool,
    is_waiting_for_us: bool,
    active_at: Instant,
    body: Weak<Vec<u8>>,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<u64, Entry>,
    opened: u64,
}

#[derive(Clone)]
pub struct Connections {
    table: Arc<Mutex<Table>>,
    most: usize,
}

/// A connection's place, given up on drop.
pub struct Ticket {
    id: u64,
    evict: Arc<Notify>,
    connections: Connections,
}

impl Table {
    fn evict(&mut self, id: Option<u64>) {
        if let Some(entry) = id.and_then(|id| self.entries.remove(&id)) {
            entry.evict.notify_one();
        }
    }

    fn unread_bytes(&self) -> usize {
        let bodies: HashMap<_, _> = self
            .entries
            .values()
            .filter_map(|entry| Some((entry.body.as_ptr(), entry.body.upgrade()?.len())))
            .collect();
        // However large one response is, it may be sent.
        bodies.values().sum::<usize>() - bodies.values().max().unwrap_or(&0)
    }
}

impl Connections {
    pub fn new(most: usize) -> Self {
        Self { table: Arc::default(), most }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A newcomer always gets in. The one to go has been silent for longest, or else idle for longest.
    pub fn admit(&self) -> Ticket {
        let mut table = self.table();
        if table.entries.len() >= self.most {
            let silent = table.entries.values().filter(|entry| !entry.is_proven).count();
            // A few silent ones are only clients that have just connected.
            let rank = |entry: &Entry| {
                (
                    entry.is_waiting_for_us && entry.is_proven,
                    entry.is_proven == (silent > self.most / 4),
                    entry.active_at,
                )
            };
            let victim = table.entries.iter().min_by_key(|(_, entry)| rank(entry)).map(|(&id, _)| id);
            table.evict(victim);
        }
        table.opened += 1;
        let (id, evict) = (table.opened, Arc::new(Notify::new()));
        let entry = Entry {
            evict: evict.clone(),
            is_proven: false,
            is_waiting_for_us: false,
            active_at: Instant::now(),
            body: Weak::new(),
        };
        table.entries.insert(id, entry);
        Ticket { id, evict, connections: self.clone() }
    }
}

impl Ticket {
    pub async fn evicted(&self) {
        self.evict.notified().await;
    }

    /// When it last did something, and whether it has ever been served.
    pub fn activity(&self) -> Option<(Instant, bool)> {
        self.connections
            .table()
            .entries
            .get(&self.id)
            .map(|entry| (entry.active_at, entry.is_proven || entry.is_waiting_for_us))
    }

    pub fn asks(&self) {
        if let Some(entry) = self.connections.table().entries.get_mut(&self.id) {
            (entry.is_waiting_for_us, entry.active_at) = (true, Instant::now());
        }
    }

    pub fn is_answered(&self, body: &Arc<Vec<u8>>, successfully: bool) {
        let mut table = self.connections.table();
        if let Some(entry) = table.entries.get_mut(&self.id) {
            (entry.is_waiting_for_us, entry.active_at, entry.body) =
                (false, Instant::now(), Arc::downgrade(body));
            entry.is_proven |= successfully;
        }
        // Only a body that nobody else holds yet, but for the cache, can raise the total.
        while Arc::weak_count(body) == 1 && table.unread_bytes() > MAX_UNREAD_BYTES {
            let holders = table.entries.iter().filter(|(_, entry)| entry.body.strong_count() > 0);
            let oldest = holders.min_by_key(|(_, entry)| entry.active_at).map(|(&id, _)| id);
            table.evict(oldest);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.connections.table().entries.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silent_clients_go_before_a_scraper_that_is_idle() {
        let connections = Connections::new(8);
        let scraper = connections.admit();
        scraper.is_answered(&Arc::default(), true);
        let silent: Vec<_> = (0..100).map(|_| connections.admit()).collect();
        assert!(scraper.activity().is_some());
        assert_eq!(silent.iter().position(|ticket| ticket.activity().is_some()), Some(93));
    }

    #[test]
    fn clients_that_do_not_read_hold_bounded_memory() {
        let connections = Connections::new(100);
        let stuck = |_| {
            let (ticket, body) = (connections.admit(), Arc::new(vec![0; 10 << 20]));
            ticket.is_answered(&body, true);
            (ticket, body)
        };
        let clients: Vec<_> = (0..10).map(stuck).collect();
        assert_eq!(clients.iter().position(|(ticket, _)| ticket.activity().is_some()), Some(6));
    }
}
