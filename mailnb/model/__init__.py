"""Token tables and scoring, shared and personal. No SQL and no mail parsing."""
