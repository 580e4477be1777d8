GRANT SELECT ON fenced_lock_version TO $role;
GRANT SELECT, INSERT, UPDATE, DELETE
    ON fenced_issuers, fenced_labels, fenced_leases, fenced_locks, fenced_waiters TO $role;
GRANT SELECT, USAGE ON SEQUENCE fenced_lock_numbers TO $role;
GRANT EXECUTE ON FUNCTION
    fenced_lock_key, fenced_lock_clock, fenced_lock_durably, fenced_lock_renew, fenced_lock_lives,
    fenced_lock_look, fenced_lock_hand_on, fenced_lock_step, fenced_lock_exchange, fenced_lock_end,
    fenced_lock_raise, fenced_lock_draw, fenced_lock_tell, fenced_lock_join, fenced_lock_leave
    TO $role;
