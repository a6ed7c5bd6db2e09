//! The whole schema. Each table is written by one actor, named above it; anyone may read.
//!
//! Names and record layouts are on users' disks: see [`Record`] before changing one.

use jiff::civil::Date;

use crate::admission::Spend;
use crate::job::{Conversation, Exchange, Job, JobCommand, ProcessStamp};
use crate::message::{Delivery, Inbound, Outbound, Pairing, Receipt};
use crate::record::{Position, Queue, Record, Table};
use crate::{Address, Identity, JobId, MessageKey, Usd};

// The inbox. Channels append to its queue.
pub const INBOUND: Queue<Inbound> = Table::new("inbox.queue");
/// The latest messages, by where they stood in the queue.
pub const SEEN: Table<Position, (Address, MessageKey)> = Table::new("inbox.seen");
pub const PAIRINGS: Table<Identity, Pairing> = Table::new("inbox.pairings");

// The scheduler. The inbox appends to its queue.
pub const JOB_COMMANDS: Queue<JobCommand> = Table::new("jobs.queue");
pub const JOBS: Table<JobId, Job> = Table::new("jobs.all");
pub const QUEUED_JOBS: Table<(Address, JobId), ()> = Table::new("jobs.queued");
pub const RUNNING_JOBS: Table<JobId, ()> = Table::new("jobs.running");
pub const DEAD_JOBS: Table<JobId, ()> = Table::new("jobs.dead");
/// Done and cancelled jobs, for forgetting the oldest.
pub const FINISHED_JOBS: Table<JobId, ()> = Table::new("jobs.finished");
pub const CONVERSATIONS: Table<Address, Conversation> = Table::new("jobs.conversations");
/// Each conversation's latest exchanges, numbered from one.
pub const EXCHANGES: Table<(Address, u64), Exchange> = Table::new("jobs.exchanges");

// Sessions, each its own row.
pub const PROCESSES: Table<Address, ProcessStamp> = Table::new("sessions.processes");

// The governor. The scheduler appends to its queue.
pub const SPEND: Queue<Spend> = Table::new("governor.queue");
pub const DAILY_SPEND: Table<Date, Usd> = Table::new("governor.days");

// The outbox. Anyone appends to its queue.
pub const OUTBOUND: Queue<Outbound> = Table::new("outbox.queue");
/// By chat, in the order in which they must go out.
pub const DELIVERIES: Table<(Address, u64), Delivery> = Table::new("outbox.deliveries");
pub const DEAD_LETTERS: Table<u64, Delivery> = Table::new("outbox.dead");

// The terminal channel. A command removes the answers that it has printed.
/// What was said to the terminal and no command has printed yet, by the message it answers.
pub const UNREAD: Table<MessageKey, Delivery> = Table::new("terminal.unread");
pub const LAST_DELIVERED: Table<Address, Receipt> = Table::new("terminal.last");

// The Telegram channel.
/// The next update to ask for, by bot id.
pub const TELEGRAM_OFFSETS: Table<u64, u32> = Table::new("telegram.offsets");

impl Record for (Address, MessageKey) {}
impl Record for Conversation {}
impl Record for Delivery {}
impl Record for Exchange {}
impl Record for Inbound {}
impl Record for Job {}
impl Record for JobCommand {}
impl Record for Outbound {}
impl Record for Pairing {}
impl Record for ProcessStamp {}
impl Record for Receipt {}
impl Record for Spend {}
impl Record for Usd {}
