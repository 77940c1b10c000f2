"""The formats that other tools wrap plans in, one module each, and what those modules share."""
