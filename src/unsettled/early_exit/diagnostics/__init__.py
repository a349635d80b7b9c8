"""Why rules pass or fail: replays that keep every stop, and views over them."""
