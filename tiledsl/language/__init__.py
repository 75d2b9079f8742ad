"""What a kernel's author touches. Each operation has its type rule, meaning and IR in one place."""
