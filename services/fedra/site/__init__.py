"""The site service: it keeps an organisation's samples, trains on them and answers scans."""
