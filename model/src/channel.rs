//! The channel from a connector to the engine, bounded in bytes.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{Error, Event, Result, Unreadable};

const UNIT: usize = 1024;

pub fn event_channel(budget_bytes: usize) -> (EventSender, EventReceiver) {
    let units = u32::try_from(budget_bytes / UNIT).unwrap_or(u32::MAX).max(1);
    let (sender, receiver) = mpsc::unbounded_channel();
    (EventSender { sender, budget: Arc::new(Semaphore::new(units as usize)), units }, EventReceiver(receiver))
}

pub struct EventSender {
    sender: mpsc::UnboundedSender<(Event, OwnedSemaphorePermit)>,
    budget: Arc<Semaphore>,
    units: u32,
}

impl EventSender {
    /// Waits until the event fits the memory budget. An event larger than the whole budget waits until the channel is empty.
    pub async fn send(&self, event: Event) -> Result<()> {
        let bytes = match &event {
            Event::Changes(changes) => changes.memory_bytes(),
            Event::Cascade(cascade) => cascade.memory_bytes(),
            Event::Shadow(shadow) => shadow.memory_bytes(),
            Event::Unreadable { records, .. } => records.iter().map(Unreadable::memory_bytes).sum(),
            _ => 0,
        };
        let units = u32::try_from(bytes / UNIT).unwrap_or(u32::MAX).clamp(1, self.units);
        let stopped = || Error::transient("the pipeline stopped reading the log");
        let permit = self.budget.clone().acquire_many_owned(units).await.map_err(|_| stopped())?;
        self.sender.send((event, permit)).map_err(|_| stopped())
    }

    /// The size at which a connector should send a batch, and about the most it should hold back for all tables.
    pub fn batch_bytes(&self) -> usize {
        (self.units as usize * UNIT / 4).min(2 << 20)
    }
}

pub struct EventReceiver(mpsc::UnboundedReceiver<(Event, OwnedSemaphorePermit)>);

impl EventReceiver {
    /// `None` once the connector has stopped. Safe to cancel.
    pub async fn recv(&mut self) -> Option<Event> {
        self.0.recv().await.map(|(event, _permit)| event)
    }
}
