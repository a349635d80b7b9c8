"""Early exit of one reasoning model: collection, replay, gates, certification and live control."""
