"""Certificates, roles and signatures."""
