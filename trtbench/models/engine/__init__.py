"""Engine files: the plan, its layers, and the packaging that other tools put round it."""
