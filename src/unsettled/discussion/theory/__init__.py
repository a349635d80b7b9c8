"""The model of withheld dissent (Mansuri et al., arXiv:2609.38324), as pure functions of its rates."""
