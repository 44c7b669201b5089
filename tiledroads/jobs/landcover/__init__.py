"""Land cover from imagery and laser heights (Kiema 2000)."""
