"""What agents behind one Foldline share: tasks, mailboxes, handoffs, and approvals by a person. Start at `calling`."""
